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
INSERT INTO "anchors" VALUES(0,2,X'0A5064E5C15864122D18E60E471C67E78DC01E27276DC788382D6E84CAAF334F');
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
INSERT INTO "approvals" VALUES('ap_fdd528fcd916',X'35701B1F5CD9DBFBAEB8E45E','approved','',4.90927754932453918462e+09,'{"tool":"refund.create","caller":{"agent":null,"tenant":"acme","user":null,"roles":null,"narrowed_to":null},"run_id":"r1","rule":"shutgate.yaml:8","why":null,"detail":"`refund.create` is a write that needs a person''s approval.","approvers":null,"policy":"089dc3674d182e78bd7c021e9324e420","time":1798877549.3245397}','{"name":"ops","proof":"account"}',NULL);
INSERT INTO "approvals" VALUES('ap_355d7395145e',X'3E355742BAFEAE6D2A44978E','pending','',4.90927754936988067647e+09,'{"tool":"refund.create","caller":{"agent":null,"tenant":"acme","user":null,"roles":null,"narrowed_to":null},"run_id":"r1","rule":"shutgate.yaml:8","why":null,"detail":"`refund.create` is a write that needs a person''s approval.","approvers":null,"policy":"089dc3674d182e78bd7c021e9324e420","time":1798877549.3698804}',NULL,'{"amount":6}');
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
INSERT INTO "blocks" VALUES('tool','browser.*','drill','ops',1.79887754939400839803e+09,NULL);
CREATE TABLE counters (
    key BLOB PRIMARY KEY,
    usage TEXT NOT NULL,
    ends DOUBLE PRECISION,
    label TEXT
) WITHOUT ROWID;
INSERT INTO "counters" VALUES(X'18433E5DDF4FD5B78DD2C70A5716191CEBDA047F','29981292 7.5 0 0 0 0',NULL,'tenant acme');
INSERT INTO "counters" VALUES(X'61667465723AE630B27695E66B1FF119C947','',NULL,'');
CREATE TABLE facts (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO "facts" VALUES('trouble /tmp/sample-ttvqcsh4/shutgate.yaml','');
INSERT INTO "facts" VALUES('policy','{"policy":"089dc3674d182e78bd7c021e9324e420","commit":null}');
INSERT INTO "facts" VALUES('blocklist /tmp/sample-ttvqcsh4/shutgate.yaml','[]');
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
INSERT INTO "policies" VALUES('089dc3674d182e78bd7c021e9324e420','/tmp/sample-ttvqcsh4/shutgate.yaml',X'706F6C6963793A0A2020617070726F76616C5F74746C3A203336303030640A2020616C6C6F776C6973743A0A202020202D206B622E726561640A202020202D2062726F777365722E72756E0A202020202D2071756F74612E7573653A207B6C696D6974733A205B7B73756D3A20616D6F756E742C206D61783A2031302C207065723A2074656E616E747D5D7D0A202020202D206F726465722E736869703A207B61667465723A207B746F6F6C3A206B622E726561647D7D0A20207772697465733A205B726566756E642E6372656174655D0A70726F7669646572733A0A2020706169643A207B6170693A206F70656E61692C20626173655F75726C3A202268747470733A2F2F70726F76696465722E6578616D706C652F7631222C20707265706169643A20747275657D0A',NULL,'{}');
CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    chain INTEGER NOT NULL,
    body TEXT NOT NULL,
    hash BLOB NOT NULL
);
INSERT INTO "records" VALUES(3,0,'{"time":"2027-01-02T08:12:29.267819Z","event":"prune","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops archived 2 records, up to record 2, in archive.jsonl.","data":{"by":"ops","archive":"archive.jsonl","through":2,"anchors":"1b83f8e41a0f881007d6abdb018c4d258801508fc45eb5d6e8b02f05a643d2b9"}}',X'844C3C3FF68C4B78BB6048B78CB265C49E799239822A2AC15AF92F96FAB6CEAC');
INSERT INTO "records" VALUES(4,0,'{"time":"2027-01-02T08:12:29.322539Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"kb.read","outcome":"allow","reason":"policy_ok","rule":"shutgate.yaml:4","args":{"q":"digest:26c69deda5d8d3445af2d194"}}',X'BC7E2E0E2A94DB9178A991676F2EAF9A4907864447AAC0F52565BCBA19F53FEF');
INSERT INTO "records" VALUES(5,0,'{"time":"2027-01-02T08:12:29.324266Z","event":"result","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"kb.read","call":4,"status":"ok"}',X'C3FFE560AA3B9091A57C4A5E56B0303C5CA6E491E970DBEBFC312665A6608ADB');
INSERT INTO "records" VALUES(6,0,'{"time":"2027-01-02T08:12:29.324540Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","detail":"An agent asks to call `refund.create`; approval ap_fdd528fcd916 ends in 36000d.","approval_id":"ap_fdd528fcd916","data":{"kind":"approval_requested"}}',X'BC13BBC67253851C6262160A8080B2DC879B99F7479122DFDC378F069B06A696');
INSERT INTO "records" VALUES(7,0,'{"time":"2027-01-02T08:12:29.324540Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","outcome":"approval_required","reason":"write_needs_approval","rule":"shutgate.yaml:8","approval_id":"ap_fdd528fcd916","args":{"amount":"digest:91508762eb77b737a5c91d37"}}',X'1309C56408DA45B57CB3BD31B378012F7E980E43A795206500088B753A346D23');
INSERT INTO "records" VALUES(8,0,'{"time":"2027-01-02T08:12:29.361165Z","event":"approval_granted","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","approval_id":"ap_fdd528fcd916","data":{"by":"ops","proof":"account"}}',X'ED70068DD224932ACFD137262FB269BAA8921B970470A1469361A04811843B19');
INSERT INTO "records" VALUES(9,0,'{"time":"2027-01-02T08:12:29.369880Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","detail":"An agent asks to call `refund.create`; approval ap_355d7395145e ends in 36000d.","approval_id":"ap_355d7395145e","data":{"kind":"approval_requested"}}',X'22C202171955A955638B35F51E4B7D9F47CEADAA2A69C7D32DDD31C22FFBF8AC');
INSERT INTO "records" VALUES(10,0,'{"time":"2027-01-02T08:12:29.369880Z","event":"decision","policy":"089dc3674d182e78bd7c021e9324e420","run_id":"r1","tenant":"acme","tool":"refund.create","outcome":"approval_required","reason":"write_needs_approval","rule":"shutgate.yaml:8","approval_id":"ap_355d7395145e","args":{"amount":"digest:ba1bb8ff158538b30f83e07e"}}',X'319190CD8E3BD50A8F7588358611EE078B973FD81F709ACD6C92D03FBB734545');
INSERT INTO "records" VALUES(11,0,'{"time":"2027-01-02T08:12:29.394008Z","event":"block","policy":"089dc3674d182e78bd7c021e9324e420","tool":"browser.*","detail":"ops blocked the tool `browser.*` until it is lifted: drill","data":{"why":"drill","target":"tool","pattern":"browser.*","by":"ops"}}',X'AE7CD8887ED81D925BE4551B3171B38FD8AC52CC91F2606783CEC9E166D09A78');
INSERT INTO "records" VALUES(12,0,'{"time":"2027-01-02T08:12:29.394008Z","event":"alert","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops blocked the tool `browser.*` until it is lifted: drill","data":{"kind":"block_set","target":"tool","pattern":"browser.*","by":"ops"}}',X'81A265D62053512CC81DA545A4CDA13F0A89AA87F5656B9BF452540B519A428D');
INSERT INTO "records" VALUES(13,0,'{"time":"2027-01-02T08:12:29.411829Z","event":"credit","policy":"089dc3674d182e78bd7c021e9324e420","detail":"ops credited `paid` with $12.50, which makes $12.50.","data":{"provider":"paid","by":"ops","usd":12.5,"balance_usd":12.5}}',X'7E4A9697348254ACCE03D7D1929C4E43ABFE42774126EAC067B856B122E2C9D6');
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
INSERT INTO "state" VALUES(1,'f5b178c49d4a39ad36d0c11c3c59971e',X'2840B985668F49E4513A07A740D1B29A63B68DF41B339829082DA1DDF5972BB2',217320831991837,NULL);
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
