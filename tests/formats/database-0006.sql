BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0006');
CREATE TABLE blob_1 (
	number INTEGER NOT NULL,
	content BLOB NOT NULL,
	PRIMARY KEY (number)
);
INSERT INTO "blob_1" VALUES(0,X'6F6E6E78');
CREATE TABLE blobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	sha256 TEXT,
	size BIGINT NOT NULL,
	CONSTRAINT blobs_unique_sha256 UNIQUE (sha256)
);
INSERT INTO "blobs" VALUES(1,'87e93f89f2be0db364e8be052f79f389e6c2da239831922e24513288af522a43',4);
CREATE TABLE checkpoints (
	job_id INTEGER NOT NULL,
	cost TEXT NOT NULL,
	schedule TEXT NOT NULL,
	bundle BLOB NOT NULL, weights_id INTEGER CONSTRAINT checkpoints_weights_id_fkey REFERENCES blobs (id),
	CONSTRAINT checkpoints_pkey PRIMARY KEY (job_id),
	CONSTRAINT checkpoints_job_id_fkey FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "checkpoints" VALUES(2,'{"value":0.003,"unit":"seconds","spread":0.0}','[{"op":"split","stage":"Y","loop":"i","factor":8}]',X'7A6970',NULL);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	state TEXT NOT NULL,
	request TEXT NOT NULL,
	idempotency_key TEXT,
	label TEXT NOT NULL,
	max_trials INTEGER NOT NULL,
	max_seconds DOUBLE NOT NULL,
	seed BIGINT NOT NULL,
	schedule TEXT,
	start TEXT,
	short BOOLEAN NOT NULL,
	shared BOOLEAN NOT NULL,
	device_kind TEXT,
	threads INTEGER,
	device TEXT,
	"key" TEXT,
	compiler_version INTEGER,
	epoch INTEGER NOT NULL,
	lease_until DOUBLE NOT NULL,
	deaths INTEGER NOT NULL,
	trials_done INTEGER NOT NULL,
	seconds_used DOUBLE NOT NULL,
	baseline TEXT,
	best TEXT,
	kernel_id INTEGER,
	own_kernel_id INTEGER,
	stopped TEXT,
	error TEXT,
	created_at DOUBLE NOT NULL,
	started_at DOUBLE,
	finished_at DOUBLE,
	name TEXT NOT NULL,
	definition TEXT NOT NULL,
	params TEXT NOT NULL,
	inputs TEXT NOT NULL,
	outputs TEXT NOT NULL,
	computation TEXT NOT NULL,
	family TEXT NOT NULL,
	sizes TEXT NOT NULL,
	flops DOUBLE NOT NULL,
	bytes_moved DOUBLE NOT NULL,
	target TEXT NOT NULL,
	rewrites BOOLEAN NOT NULL, kind TEXT DEFAULT 'operator' NOT NULL, parts TEXT, parent_id INTEGER, machine TEXT, owner TEXT, waiting_for TEXT,
	CONSTRAINT jobs_kernel_id_fkey FOREIGN KEY(kernel_id) REFERENCES kernels (id),
	CONSTRAINT jobs_own_kernel_id_fkey FOREIGN KEY(own_kernel_id) REFERENCES kernels (id),
	CONSTRAINT jobs_unique_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'succeeded','{}',NULL,'double cpu f32 64',100,60.0,0,NULL,NULL,0,1,'made-up',4,'{"target":"cpu","kind":"made-up","name":"A made-up processor","cores":4,"machine":{"architecture":"x86_64","features":["sse2","avx2","fma","f16c"],"vector_bytes":32,"vector_registers":16,"l1_bytes":32768,"l2_bytes":524288,"l3_bytes":16777216,"line_bytes":64,"arithmetic_ports":2,"load_ports":2,"arithmetic_latency":4},"peak_flops":50000000000.0,"bandwidth":20000000000.0}','64-made-up',1,1,1.79822599060701799394e+09,0,2,0.0,NULL,'{"value":0.001,"unit":"seconds","spread":0.0}',1,1,'trials',NULL,1.79822598048901414872e+09,1.79822598053500056262e+09,1.79822598062999105452e+09,'double','def double(A: f32[N]):
    Y[i:N] = A[i] * 2
    return Y','{"N":64}','[{"name":"A","dtype":"f32","shape":[64],"const":false}]','[{"name":"Y","dtype":"f32","shape":[64],"const":false}]','double-64','double','[64,64]',64.0,512.0,'cpu',1,'operator',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(2,'running','{}',NULL,'double cpu f32 64',100,60.0,0,NULL,NULL,0,1,'made-up',4,'{"target":"cpu","kind":"made-up","name":"A made-up processor","cores":4,"machine":{"architecture":"x86_64","features":["sse2","avx2","fma","f16c"],"vector_bytes":32,"vector_registers":16,"l1_bytes":32768,"l2_bytes":524288,"l3_bytes":16777216,"line_bytes":64,"arithmetic_ports":2,"load_ports":2,"arithmetic_latency":4},"peak_flops":50000000000.0,"bandwidth":20000000000.0}','64-made-up',1,1,1.79822599066499376301e+09,0,1,0.0,NULL,'{"value":0.003,"unit":"seconds","spread":0.0}',NULL,NULL,NULL,NULL,1.79822598064600372314e+09,1.7982259806530044079e+09,NULL,'double','def double(A: f32[N]):
    Y[i:N] = A[i] * 2
    return Y','{"N":64}','[{"name":"A","dtype":"f32","shape":[64],"const":false}]','[{"name":"Y","dtype":"f32","shape":[64],"const":false}]','double-64','double','[64,64]',64.0,512.0,'cpu',1,'operator',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE kernels (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	"key" TEXT NOT NULL,
	best_for TEXT,
	job_id INTEGER,
	device_kind TEXT NOT NULL,
	device TEXT NOT NULL,
	threads INTEGER NOT NULL,
	compiler_version INTEGER NOT NULL,
	cost TEXT NOT NULL,
	baseline TEXT,
	schedule TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	name TEXT NOT NULL,
	definition TEXT NOT NULL,
	params TEXT NOT NULL,
	inputs TEXT NOT NULL,
	outputs TEXT NOT NULL,
	computation TEXT NOT NULL,
	family TEXT NOT NULL,
	sizes TEXT NOT NULL,
	flops DOUBLE NOT NULL,
	bytes_moved DOUBLE NOT NULL,
	target TEXT NOT NULL,
	rewrites BOOLEAN NOT NULL,
	bundle BLOB NOT NULL, kind TEXT DEFAULT 'operator' NOT NULL, weights_id INTEGER CONSTRAINT kernels_weights_id_fkey REFERENCES blobs (id), only_for_models BOOLEAN DEFAULT 0 NOT NULL, outline TEXT,
	CONSTRAINT kernels_unique_best_for UNIQUE (best_for)
);
INSERT INTO "kernels" VALUES(1,'64-made-up','64-made-up',1,'made-up','{"target":"cpu","kind":"made-up","name":"A made-up processor","cores":4,"machine":{"architecture":"x86_64","features":["sse2","avx2","fma","f16c"],"vector_bytes":32,"vector_registers":16,"l1_bytes":32768,"l2_bytes":524288,"l3_bytes":16777216,"line_bytes":64,"arithmetic_ports":2,"load_ports":2,"arithmetic_latency":4},"peak_flops":50000000000.0,"bandwidth":20000000000.0}',4,1,'{"value":0.001,"unit":"seconds","spread":0.0}',NULL,'[{"op":"split","stage":"Y","loop":"i","factor":8}]',1.79822598062299036977e+09,'double','def double(A: f32[N]):
    Y[i:N] = A[i] * 2
    return Y','{"N":64}','[{"name":"A","dtype":"f32","shape":[64],"const":false}]','[{"name":"Y","dtype":"f32","shape":[64],"const":false}]','double-64','double','[64,64]',64.0,512.0,'cpu',1,X'7A6970','operator',NULL,0,NULL);
CREATE TABLE layers (
	model_id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	CONSTRAINT layers_pkey PRIMARY KEY (model_id, "key"), 
	CONSTRAINT layers_model_id_fkey FOREIGN KEY(model_id) REFERENCES kernels (id) ON DELETE CASCADE
);
CREATE TABLE model_files (
	job_id INTEGER NOT NULL,
	location TEXT NOT NULL,
	blob_id INTEGER NOT NULL,
	CONSTRAINT model_files_pkey PRIMARY KEY (job_id, location),
	CONSTRAINT model_files_job_id_fkey FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE,
	CONSTRAINT model_files_blob_id_fkey FOREIGN KEY(blob_id) REFERENCES blobs (id)
);
INSERT INTO "model_files" VALUES(2,'',1);
CREATE TABLE pins (
	id INTEGER NOT NULL,
	writer TEXT NOT NULL,
	blob_id INTEGER NOT NULL,
	until DOUBLE NOT NULL,
	CONSTRAINT pins_pkey PRIMARY KEY (id),
	CONSTRAINT pins_blob_id_fkey FOREIGN KEY(blob_id) REFERENCES blobs (id)
);
CREATE TABLE tokens (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	name TEXT NOT NULL,
	digest TEXT NOT NULL,
	read_only BOOLEAN NOT NULL,
	created_at DOUBLE NOT NULL,
	revoked_at DOUBLE,
	CONSTRAINT tokens_unique_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES(1,'reader','42b3fc9c1d8349a8373f397c70e89bda3f4fc1987a92ad9c4f5a2e1ef935fc17',1,1.79822598068398380273e+09,1.79822598069098448748e+09);
CREATE TABLE trials (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	job_id INTEGER NOT NULL,
	number INTEGER NOT NULL,
	"key" TEXT,
	device_kind TEXT NOT NULL,
	compiler_version INTEGER NOT NULL,
	state TEXT NOT NULL,
	cost DOUBLE,
	unit TEXT,
	spread DOUBLE,
	predicted DOUBLE,
	seconds DOUBLE NOT NULL,
	error TEXT,
	source_digest TEXT NOT NULL,
	schedule TEXT NOT NULL,
	choices TEXT NOT NULL,
	features TEXT NOT NULL, part INTEGER, box TEXT, curve TEXT,
	CONSTRAINT trials_job_id_fkey FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE,
	CONSTRAINT trials_unique_job_id_number UNIQUE (job_id, number)
);
INSERT INTO "trials" VALUES(1,1,1,'64-made-up','made-up',1,'succeeded',0.002,NULL,NULL,NULL,0.0,NULL,'0.002','[{"op":"split","stage":"Y","loop":"i","factor":8}]','{}','[Infinity]',NULL,NULL,NULL);
INSERT INTO "trials" VALUES(2,1,2,'64-made-up','made-up',1,'succeeded',0.001,NULL,NULL,NULL,0.0,NULL,'0.001','[{"op":"split","stage":"Y","loop":"i","factor":8}]','{}','[Infinity]',NULL,NULL,NULL);
INSERT INTO "trials" VALUES(3,2,1,'64-made-up','made-up',1,'succeeded',0.003,NULL,NULL,NULL,0.0,NULL,'0.003','[{"op":"split","stage":"Y","loop":"i","factor":8}]','{}','[Infinity]',NULL,NULL,NULL);
CREATE TABLE workers (
	id TEXT NOT NULL,
	local BOOLEAN NOT NULL,
	target TEXT NOT NULL,
	device_kind TEXT NOT NULL,
	device TEXT NOT NULL,
	state TEXT NOT NULL,
	last_contact DOUBLE NOT NULL,
	CONSTRAINT workers_pkey PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('one',0,'cpu','made-up','{"target":"cpu","kind":"made-up","name":"A made-up processor","cores":4,"machine":{"architecture":"x86_64","features":["sse2","avx2","fma","f16c"],"vector_bytes":32,"vector_registers":16,"l1_bytes":32768,"l2_bytes":524288,"l3_bytes":16777216,"line_bytes":64,"arithmetic_ports":2,"load_ports":2,"arithmetic_latency":4},"peak_flops":50000000000.0,"bandwidth":20000000000.0}','idle',1.79822598069199037548e+09);
CREATE INDEX kernels_by_computation_id ON kernels (computation, id);
CREATE INDEX kernels_by_family_id ON kernels (family, id);
CREATE INDEX kernels_by_job_id ON kernels (job_id);
CREATE INDEX kernels_by_key_id ON kernels ("key", id);
CREATE INDEX kernels_by_name_id ON kernels (name, id);
CREATE INDEX jobs_by_computation_id ON jobs (computation, id);
CREATE INDEX jobs_by_kernel_id ON jobs (kernel_id);
CREATE INDEX jobs_by_key_id ON jobs ("key", id);
CREATE INDEX jobs_by_name_computation_created_at ON jobs (name, computation, created_at);
CREATE INDEX jobs_by_name_id ON jobs (name, id);
CREATE INDEX jobs_by_own_kernel_id ON jobs (own_kernel_id);
CREATE INDEX jobs_by_state_id ON jobs (state, id);
CREATE INDEX trials_by_device_kind_compiler_version_state_id ON trials (device_kind, compiler_version, state, id);
CREATE INDEX trials_by_key_cost ON trials ("key", cost);
CREATE INDEX trials_by_key_id ON trials ("key", id);
CREATE INDEX kernels_by_weights_id ON kernels (weights_id);
CREATE INDEX model_files_by_blob_id ON model_files (blob_id);
CREATE INDEX layers_by_key ON layers ("key");
CREATE INDEX kernels_by_outline_id ON kernels (outline, id);
CREATE INDEX jobs_by_parent_id ON jobs (parent_id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',2);
INSERT INTO "sqlite_sequence" VALUES('trials',3);
INSERT INTO "sqlite_sequence" VALUES('kernels',1);
INSERT INTO "sqlite_sequence" VALUES('tokens',1);
INSERT INTO "sqlite_sequence" VALUES('blobs',1);
COMMIT;
