BEGIN TRANSACTION;
CREATE TABLE accounts (
    provider TEXT PRIMARY KEY,
    balance BIGINT NOT NULL,
    held BIGINT NOT NULL,
    funded BIGINT NOT NULL,
    warned INTEGER NOT NULL
);
INSERT INTO "accounts" VALUES('paid',12500000000,0,12500000000,0);
CREATE TABLE anchors (
    chain INTEGER PRIMARY KEY,
    seq BIGINT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO "anchors" VALUES(0,2,X'ED4622B5A9A150E8D7FE2B0ECC6AE902A4C091FB2DBCD4F217F727644E0B52FC');
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    call_key BLOB NOT NULL,
    state TEXT NOT NULL,
    agent TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    request TEXT NOT NULL,
    answer TEXT,
    arguments TEXT
);
INSERT INTO "approvals" VALUES('ap_5ee15b153894',X'44EBD8151CB801A3DDE6E664','approved','',4.90927725890637588505e+09,'{"tool":"refund.create","caller":{"agent":null,"tenant":"acme","user":null,"roles":null,"narrowed_to":null},"run_id":"r1","rule":"shutgate.yaml:8","why":null,"detail":"`refund.create` is a write that needs a person''s approval.","approvers":null,"policy":"089dc3674d182e78bd7c021e9324e420","time":1798877258.906376}','{"name":"ops","proof":"account"}',NULL);
INSERT INTO "approvals" VALUES('ap_908e9553ca0c',X'0480C501DA9E1B73F1DEB99F','pending','',4.90927725892774295809e+09,'{"tool":"refund.create","caller":{"agent":null,"tenant":"acme","user":null,"roles":null,"narrowed_to":null},"run_id":"r1","rule":"shutgate.yaml:8","why":null,"detail":"`refund.create` is a write that needs a person''s approval.","approvers":null,"policy":"089dc3674d182e78bd7c021e9324e420","time":1798877258.9277427}',NULL,'{"amount":6}');
CREATE TABLE batch_lines (
    key BLOB PRIMARY KEY
) WITHOUT ROWID;
CREATE TABLE blocks (
    kind TEXT NOT NULL,
    pattern TEXT NOT NULL,
    reason TEXT NOT NULL,
    author TEXT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION,
    PRIMARY KEY (kind, pattern)
);
INSERT INTO "blocks" VALUES('tool','browser.*','drill','ops',1.79887725893635201449e+09,NULL);
CREATE TABLE counters (
    key BLOB PRIMARY KEY,
    usage TEXT NOT NULL,
    ends DOUBLE PRECISION,
    label TEXT
) WITHOUT ROWID;
INSERT INTO "counters" VALUES(X'18433E5DDF4FD5B746E189C395CE6223CCEA6269','29981287 7.5 0 0 0 0',NULL,'tenant acme');
INSERT INTO "counters" VALUES(X'61667465723AA2B7CBC5BCBC9DC41F51A6F9','',NULL,'');
CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO "facts" VALUES('trouble /tmp/sample-z6oa8plr/shutgate.yaml','');
INSERT INTO "facts" VALUES('policy','{"policy":"089dc3674d182e78bd7c021e9324e420","commit":null}');
INSERT INTO "facts" VALUES('blocklist /tmp/sample-z6oa8plr/shutgate.yaml','[]');
CREATE TABLE holds (
    id TEXT PRIMARY KEY,
    run_key BLOB,
    process TEXT,
    expires DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
) WITHOUT ROWID;
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    webhook TEXT NOT NULL,
    body TEXT NOT NULL,
    raised DOUBLE PRECISION NOT NULL,
    due DOUBLE PRECISION NOT NULL,
    attempts INTEGER NOT NULL,
    problem TEXT
);
CREATE TABLE policies (
    digest TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    policy BLOB NOT NULL,
    lock BLOB,
    variables TEXT NOT NULL
);
INSERT INTO "policies" VALUES('089dc3674d182e78bd7c021e9324e420','/tmp/sample-z6oa8plr/shutgate.yaml',X'706F6C6963793A0A2020617070726F76616C5F74746C3A203336303030640A2020616C6C6F776C6973743A0A202020202D206B622E726561640A202020202D2062726F777365722E72756E0A202020202D2071756F74612E7573653A207B6C696D6974733A205B7B73756D3A20616D6F756E742C206D61783A2031302C207065723A2074656E616E747D5D7D0A202020202D206F726465722E736869703A207B61667465723A207B746F6F6C3A206B622E726561647D7D0A20207772697465733A205B726566756E642E6372656174655D0A70726F7669646572733A0A2020706169643A207B6170693A206F70656E61692C20626173655F75726C3A202268747470733A2F2F70726F76696465722E6578616D706C652F7631222C20707265706169643A20747275657D0A',NULL,'{}');
CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    chain INTEGER NOT NULL,
    body TEXT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO "records" VALUES(3,0,'{"time":"2027-01-02T08:07:38.888305Z","event":"prune","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops archived 2 records, up to record 2, in archive.jsonl.","data":{"by":"ops","archive":"archive.jsonl","through":2,"anchors":"fe9f86f2a846b6551561ce6dd2597243fe34f68bc23a51d840d889eabe684ab6"}}',X'A89559C14CD7E447671196DD076F900288C52A6B5FFF73346F0162B4C0952177');
INSERT INTO "records" VALUES(4,0,'{"time":"2027-01-02T08:07:38.905515Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"kb.read","outcome":"allow","reason":"policy_ok","rule":"shutgate.yaml:4","args":{"q":"digest:72c418f490c7f55c31114681"}}',X'BF489346357A5970522E7F4EFB88A954D1AFE19566229EEA1609AEFD3BA26BD3');
INSERT INTO "records" VALUES(5,0,'{"time":"2027-01-02T08:07:38.906160Z","event":"result","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"kb.read","call":4,"status":"ok"}',X'D71188CCBCCFFF21E8EC83A3430F0098FD30943E04ECD34288CBBD289FED8511');
INSERT INTO "records" VALUES(6,0,'{"time":"2027-01-02T08:07:38.906376Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","detail":"An agent asks to call `refund.create`; approval ap_5ee15b153894 ends in 36000d.","approval_id":"ap_5ee15b153894","data":{"kind":"approval_requested"}}',X'741C4C0786556F97DA4430E2224A3B35500753DA18A8EE80BDA87CE60486290A');
INSERT INTO "records" VALUES(7,0,'{"time":"2027-01-02T08:07:38.906376Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","outcome":"approval_required","reason":"write_needs_approval","rule":"shutgate.yaml:8","approval_id":"ap_5ee15b153894","args":{"amount":"digest:1e3665b89e5ab8c4ebbe3373"}}',X'78FE4671FFF5D880CDD342A91954DFB419C4893CE7E8913339C90BB00C31BF6C');
INSERT INTO "records" VALUES(8,0,'{"time":"2027-01-02T08:07:38.920386Z","event":"approval_granted","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","approval_id":"ap_5ee15b153894","data":{"by":"ops","proof":"account"}}',X'F36577C8F10B8F9C073CEA5345A5D2F79B65DE1EB0F86363FB47C077E53E50CC');
INSERT INTO "records" VALUES(9,0,'{"time":"2027-01-02T08:07:38.927743Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","detail":"An agent asks to call `refund.create`; approval ap_908e9553ca0c ends in 36000d.","approval_id":"ap_908e9553ca0c","data":{"kind":"approval_requested"}}',X'5AD55950EED111A39A0D815F1C745AB43EAA7AC3E8CD3DC773A65951A25094A7');
INSERT INTO "records" VALUES(10,0,'{"time":"2027-01-02T08:07:38.927743Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","outcome":"approval_required","reason":"write_needs_approval","rule":"shutgate.yaml:8","approval_id":"ap_908e9553ca0c","args":{"amount":"digest:a66c78bf9f0bc00c8e89c1a8"}}',X'8B9BF2BC753A0FE3DCA21117BBA9D7B316092BD9BED659D4B09682B9E1B0A59E');
INSERT INTO "records" VALUES(11,0,'{"time":"2027-01-02T08:07:38.936352Z","event":"block","policy":"089dc3674d182e78bd7c021e9324e420","tool":"browser.*","detail":"ops blocked the tool `browser.*` until it is lifted: drill","data":{"why":"drill","target":"tool","pattern":"browser.*","by":"ops"}}',X'67C60954FFCC9A19CAED313E4CBD9F5C722B629CFC96F5FAFE2A81D5CF09ED24');
INSERT INTO "records" VALUES(12,0,'{"time":"2027-01-02T08:07:38.936352Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops blocked the tool `browser.*` until it is lifted: drill","data":{"kind":"block_set","target":"tool","pattern":"browser.*","by":"ops"}}',X'1AAC2D831466AE013D37B2221DAD3C6F3454D16CB79E904CC70B4377E276B8F5');
INSERT INTO "records" VALUES(13,0,'{"time":"2027-01-02T08:07:38.937114Z","event":"credit","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops credited `paid` with $12.50, which makes $12.50.","data":{"provider":"paid","by":"ops","usd":12.5,"balance_usd":12.5}}',X'CD17913D01714BE1A55A1A3F319D87863EA2662AD5EAFA6F89D3D4F141CDA34D');
CREATE TABLE resumptions (
    key BLOB PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL,
    approval_id TEXT
);
CREATE TABLE sessions (
    key BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    token_seal BLOB,
    page_seal BLOB,
    expires DOUBLE PRECISION NOT NULL
);
CREATE TABLE span_terms (
    term TEXT NOT NULL,
    span BIGINT NOT NULL,
    PRIMARY KEY (term, span)
) WITHOUT ROWID;
CREATE TABLE spans (
    span BIGINT PRIMARY KEY,
    earliest DOUBLE PRECISION NOT NULL,
    latest DOUBLE PRECISION NOT NULL
);
CREATE TABLE spikes (
    agent TEXT PRIMARY KEY,
    recent TEXT NOT NULL,
    active_until DOUBLE PRECISION NOT NULL
);
CREATE TABLE state (
    format INTEGER NOT NULL,
    id TEXT NOT NULL,
    digest_key BLOB NOT NULL,
    epoch BIGINT NOT NULL,
    closed TEXT
);
INSERT INTO "state" VALUES(1,'94aa712fa0906f3d6b8e7fc49f0a9812',X'87E9AAEE68D6E0E50F2CD45A4F822DAA8CD047F3BAC117ED3BA9C5DCEF9BCF19',197531051758816,NULL);
CREATE TABLE tallies (
    kind TEXT NOT NULL,
    start BIGINT NOT NULL,
    name TEXT NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (kind, start, name)
) WITHOUT ROWID;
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
) WITHOUT ROWID;
CREATE INDEX approvals_by_call ON approvals (call_key, expires);
CREATE INDEX approvals_by_state ON approvals (state, agent, expires);
CREATE INDEX outbox_by_webhook ON outbox (webhook, due);
CREATE INDEX holds_by_run ON holds (run_key) WHERE run_key IS NOT NULL;
COMMIT;
