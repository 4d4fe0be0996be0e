-- The console's sign-ins, and one-time links that have not been used. `key` is a digest of what the browser holds.
CREATE TABLE sessions (
    key {bytes} PRIMARY KEY,
    name TEXT NOT NULL,
    token_seal {bytes},
    page_seal {bytes},
    expires DOUBLE PRECISION NOT NULL
);
