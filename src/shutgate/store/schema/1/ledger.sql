-- Model spend. Money is in billionths of a US dollar.

-- `held` is the part of `balance` that holds have set aside. `funded` is the balance after the last credit.
CREATE TABLE accounts (
    provider TEXT PRIMARY KEY,
    balance BIGINT NOT NULL,
    held BIGINT NOT NULL,
    funded BIGINT NOT NULL,
    warned INTEGER NOT NULL
);

-- Sends in flight, and reservations, which alone have a `run_key`.
CREATE TABLE holds (
    id TEXT PRIMARY KEY,
    run_key {bytes},
    process TEXT,
    expires DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
) {clustered};
CREATE INDEX holds_by_run ON holds (run_key) WHERE run_key IS NOT NULL;

-- Lines of unfinished batches that have been sent, as keyed digests.
CREATE TABLE batch_lines (
    key {bytes} PRIMARY KEY
) {clustered};

-- Sends and their cost, summed from the log a span at a time, off the call path.
CREATE TABLE traffic (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    hour BIGINT NOT NULL,
    flow TEXT NOT NULL,
    first_seq BIGINT NOT NULL,
    end_seq BIGINT NOT NULL,
    sends BIGINT NOT NULL,
    unreached BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    earliest DOUBLE PRECISION NOT NULL,
    latest DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (scope, name, first_seq, hour, flow)
) {clustered};
