"""The tables, and the steps from each released version of them to the next."""

# The conditions of the partial indexes, as of version 3. SQLite uses such an index only for a query
# that repeats its condition to the letter.
_WAITING_STATES = "ready", "delayed", "retrying", "pending"
_HAS_LEFT_QUEUE = " AND ".join(f"state != '{state}'" for state in _WAITING_STATES)
WAITING = "({})".format(" OR ".join(f"state = '{state}'" for state in _WAITING_STATES))
HISTORY = f"state != 'claimed' AND {_HAS_LEFT_QUEUE}"
NOTABLE = f"state != 'succeeded' AND {_HAS_LEFT_QUEUE}"
HOLDS_KEY = "key IS NOT NULL AND state != 'cancelled'"
LIMITED = f"limit_key IS NOT NULL AND {WAITING}"
OPEN_FAN_OUT = "state = 'open' AND items > 0"
JOINING = "state = 'joining'"
# Of definitions. Each may also take in a job that only mentions the key.
WATCHED = """instr(keys, '"expect_success_within"')"""
_LINKING_KEYS = "lock", "spread", "depends_on", "steps", "step_of"
LINKED = "({})".format(" OR ".join(f"""instr(keys, '"{key}"')""" for key in _LINKING_KEYS))

# MIGRATIONS[n] takes a database from version n to n + 1. A released step is never edited.
MIGRATIONS = [
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        job TEXT NOT NULL,
        trigger TEXT NOT NULL,
        priority INTEGER NOT NULL,
        slot INTEGER,
        data TEXT,
        attempt INTEGER NOT NULL DEFAULT 0,
        retried INTEGER NOT NULL DEFAULT 0,
        losses INTEGER NOT NULL DEFAULT 0,
        ref TEXT,
        key TEXT,
        state TEXT NOT NULL DEFAULT 'waiting',
        created REAL NOT NULL,
        due REAL NOT NULL DEFAULT 0,
        owner INTEGER,
        host TEXT,
        waited_for TEXT,
        runner TEXT,
        started REAL,
        finished REAL,
        exit_code INTEGER,
        cpu REAL,
        memory INTEGER,
        result TEXT,
        progress TEXT,
        reason TEXT,
        count INTEGER NOT NULL DEFAULT 1,
        last_slot INTEGER
    );
    -- A run is in at most two of the first three, which keeps the queue quick. SQLite uses a
    -- partial index only for a query that repeats its condition to the letter.
    CREATE INDEX queue ON runs (job, due, priority DESC) WHERE state = 'waiting';
    CREATE INDEX history ON runs (job) WHERE state != 'waiting' AND state != 'claimed';
    CREATE INDEX notable ON runs (state) WHERE state != 'waiting' AND state != 'succeeded';
    CREATE UNIQUE INDEX keys ON runs (job, key) WHERE key IS NOT NULL;
    CREATE INDEX refs ON runs (ref) WHERE ref IS NOT NULL;

    -- A count for each final state, which pruning leaves alone, and two that rise and fall:
    -- 'open' runs are not final yet, and 'kept' ones are final and not pruned.
    CREATE TABLE totals (
        job TEXT NOT NULL,
        kind TEXT NOT NULL,
        count INTEGER NOT NULL,
        PRIMARY KEY (job, kind)
    ) WITHOUT ROWID;

    CREATE TABLE job_states (
        name TEXT PRIMARY KEY,
        cursor REAL NOT NULL,
        next_slot INTEGER,
        owned_until INTEGER NOT NULL,
        claim INTEGER NOT NULL,
        era INTEGER NOT NULL,
        fixed_after REAL NOT NULL,
        paused_at REAL,
        pause_reason TEXT NOT NULL,
        blocked_by TEXT NOT NULL,
        parents_done TEXT NOT NULL,
        stretch INTEGER NOT NULL,
        recent TEXT NOT NULL,
        last_run INTEGER NOT NULL,
        last_success INTEGER NOT NULL,
        last_failure INTEGER NOT NULL,
        succeeded_at REAL NOT NULL,
        failures INTEGER NOT NULL,
        overlaps INTEGER NOT NULL,
        trouble TEXT NOT NULL,
        overdue INTEGER NOT NULL,
        alerted_at REAL NOT NULL,
        alert_level REAL NOT NULL,
        alerted INTEGER NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE definitions (
        name TEXT NOT NULL UNIQUE,
        path TEXT NOT NULL,
        signature TEXT NOT NULL,
        since REAL NOT NULL,
        keys TEXT,
        error TEXT,
        conflict TEXT
    );
    CREATE TABLE past_definitions (
        name TEXT NOT NULL,
        since REAL NOT NULL,
        until REAL NOT NULL,
        keys TEXT NOT NULL
    );
    CREATE INDEX past_definitions_by_name ON past_definitions (name);

    -- When a daemon ran. Unless it stopped cleanly, `until` is only its last commit.
    CREATE TABLE uptimes (
        id INTEGER PRIMARY KEY,
        since REAL NOT NULL,
        until REAL NOT NULL,
        clean INTEGER NOT NULL DEFAULT 0
    );

    -- Each client's latest request that added runs, so that asking again adds none.
    CREATE TABLE receipts (
        client TEXT PRIMARY KEY,
        serial INTEGER NOT NULL,
        first_run INTEGER NOT NULL,
        created REAL NOT NULL
    ) WITHOUT ROWID;

    -- The parts of a large enqueue. `request` is set on all of them at once, when it is accepted.
    CREATE TABLE intake (
        id INTEGER PRIMARY KEY,
        batch TEXT NOT NULL,
        size INTEGER NOT NULL,
        first_run INTEGER,
        request TEXT
    );
    CREATE TABLE intake_data (
        id INTEGER PRIMARY KEY REFERENCES intake ON DELETE CASCADE,
        items TEXT NOT NULL
    );

    -- What the cluster is still to be told, oldest first. Row 0 has been sent.
    CREATE TABLE outbox (id INTEGER PRIMARY KEY, operations TEXT NOT NULL);

    -- Single values, as JSON.
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    """,
    f"""
    DROP INDEX queue;
    DROP INDEX history;
    DROP INDEX notable;
    DROP INDEX keys;

    ALTER TABLE receipts ADD COLUMN reply TEXT;
    ALTER TABLE runs ADD COLUMN lane INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN in_cluster INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN cancel_request TEXT;
    ALTER TABLE runs ADD COLUMN job_removed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN reopened INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN exception TEXT;
    ALTER TABLE runs ADD COLUMN last_line TEXT;
    ALTER TABLE runs ADD COLUMN reason_code TEXT;
    ALTER TABLE runs ADD COLUMN flow INTEGER;
    ALTER TABLE runs ADD COLUMN item INTEGER;
    ALTER TABLE runs ADD COLUMN as_of INTEGER;
    ALTER TABLE runs ADD COLUMN options TEXT;
    -- These two follow from `options` and `data`, and are there for their indexes.
    ALTER TABLE runs ADD COLUMN limit_key TEXT;
    ALTER TABLE runs ADD COLUMN digest TEXT;
    ALTER TABLE runs ADD COLUMN wait_until REAL NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD COLUMN asked_by TEXT;

    -- `audit.py` says what the columns hold. Entries are counted by their `place` in a `series`.
    CREATE TABLE audit (
        id INTEGER PRIMARY KEY,
        series TEXT NOT NULL,
        place INTEGER NOT NULL,
        time REAL NOT NULL,
        actor TEXT NOT NULL,
        account TEXT NOT NULL,
        via TEXT NOT NULL,
        is_offline INTEGER NOT NULL,
        host TEXT,
        action TEXT NOT NULL,
        jobs TEXT NOT NULL,
        run INTEGER,
        details TEXT NOT NULL,
        outcome TEXT NOT NULL
    );
    CREATE INDEX audit_series ON audit (series, place);
    CREATE INDEX audit_times ON audit (time);

    -- Every attempt that did not succeed. One that did is its run's last, and is in `runs`.
    CREATE TABLE attempts (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        number INTEGER NOT NULL,
        state TEXT NOT NULL,
        started REAL,
        finished REAL,
        exit_code INTEGER,
        cpu REAL,
        memory INTEGER,
        reason TEXT,
        exception TEXT,
        last_line TEXT,
        host TEXT,
        PRIMARY KEY (run, number)
    ) WITHOUT ROWID;

    -- `model.py` says what the columns of these three hold.
    CREATE TABLE flows (
        id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        job TEXT NOT NULL,
        trigger TEXT NOT NULL,
        is_independent INTEGER NOT NULL,
        plan TEXT NOT NULL,
        state TEXT NOT NULL,
        slot INTEGER,
        previous_slot INTEGER,
        data TEXT,
        created REAL NOT NULL,
        finished REAL,
        token TEXT NOT NULL,
        generation INTEGER NOT NULL,
        cancels INTEGER NOT NULL,
        is_erased INTEGER NOT NULL,
        is_cleared INTEGER NOT NULL,
        ref TEXT,
        host TEXT
    );
    CREATE INDEX flows_by_state ON flows (state, is_cleared, job);
    CREATE UNIQUE INDEX flow_refs ON flows (ref) WHERE ref IS NOT NULL;
    CREATE TABLE steps (
        flow INTEGER NOT NULL REFERENCES flows ON DELETE CASCADE,
        job TEXT NOT NULL,
        state TEXT NOT NULL,
        run INTEGER,
        source TEXT NOT NULL,
        slot INTEGER,
        previous_slot INTEGER,
        reason TEXT NOT NULL,
        cause TEXT NOT NULL,
        follows_failure INTEGER NOT NULL,
        output TEXT,
        is_approved INTEGER NOT NULL,
        cancels INTEGER NOT NULL,
        items INTEGER NOT NULL,
        next_item INTEGER NOT NULL,
        open_items INTEGER NOT NULL,
        result_bytes INTEGER NOT NULL,
        outside TEXT,
        verdict TEXT,
        result TEXT,
        UNIQUE (flow, job)
    );
    CREATE INDEX open_fan_outs ON steps (job) WHERE {OPEN_FAN_OUT};
    CREATE INDEX joining_steps ON steps (job) WHERE {JOINING};
    CREATE TABLE items (
        flow INTEGER NOT NULL REFERENCES flows ON DELETE CASCADE,
        job TEXT NOT NULL,
        number INTEGER NOT NULL,
        state TEXT NOT NULL,
        run INTEGER,
        result TEXT,
        PRIMARY KEY (flow, job, number)
    ) WITHOUT ROWID;
    -- A step as an open flow began with it, once its file has changed.
    CREATE TABLE step_versions (
        flow INTEGER NOT NULL REFERENCES flows ON DELETE CASCADE,
        job TEXT NOT NULL,
        path TEXT NOT NULL,
        keys TEXT NOT NULL,
        PRIMARY KEY (flow, job)
    );
    -- What a job knows of its parents in different flows, as `engine.flows.rounds` writes it.
    CREATE TABLE joins (job TEXT PRIMARY KEY, state TEXT NOT NULL);
    -- The slots that have succeeded, which outlast pruning for the sake of a backfill. A range has
    -- only every `step`th second, so it says nothing of slots that a later schedule puts between.
    -- No two ranges of a job overlap.
    CREATE TABLE succeeded_slots (
        job TEXT NOT NULL,
        first INTEGER NOT NULL,
        last INTEGER NOT NULL,
        step INTEGER NOT NULL,
        PRIMARY KEY (job, first)
    ) WITHOUT ROWID;

    -- The index of runs by time, which `times.py` describes.
    CREATE TABLE run_blocks (block INTEGER PRIMARY KEY, began REAL NOT NULL, ended REAL NOT NULL);

    -- The files of `watch` and the deliveries of `webhook` that have had their runs.
    CREATE TABLE watched_files (
        job TEXT NOT NULL,
        path BLOB NOT NULL,
        mark TEXT NOT NULL,
        PRIMARY KEY (job, path)
    ) WITHOUT ROWID;
    -- In a cluster, the files that this host has seen, also those that have gone since.
    CREATE TABLE watched_aliases (
        alias TEXT PRIMARY KEY,
        job TEXT NOT NULL,
        seen REAL NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE deliveries (
        job TEXT NOT NULL,
        number INTEGER NOT NULL,
        name TEXT NOT NULL,
        body TEXT,
        run INTEGER NOT NULL,
        at REAL NOT NULL,
        PRIMARY KEY (job, number)
    ) WITHOUT ROWID;
    CREATE INDEX delivery_names ON deliveries (job, name, run);
    CREATE INDEX delivery_bodies ON deliveries (job, body, run);

    -- Version 1 kept the latest attempt alone, and told a claimed run's by its `finished`.
    INSERT INTO attempts
    SELECT id, attempt - (state = 'claimed'),
           CASE WHEN state NOT IN ('waiting', 'claimed') THEN state
                WHEN state = 'claimed' THEN 'failed'
                WHEN reason GLOB 'still running at its timeout*' THEN 'timed_out'
                WHEN reason GLOB 'the machine went down*' THEN 'lost'
                WHEN reason = 'cancelled on request' AND runner NOTNULL THEN 'cancelled'
                ELSE 'failed' END,
           started, finished, exit_code, cpu, memory, iif(state = 'claimed', NULL, reason),
           NULL, NULL, host
    FROM runs WHERE attempt > (state = 'claimed') AND finished NOTNULL
        AND state NOT IN ('succeeded', 'running', 'skipped', 'missed');
    -- A run that was cancelled while it awaited a retry has the cancel's time and reason.
    UPDATE attempts SET state = 'failed', finished = NULL, reason = NULL
    WHERE state = 'cancelled' AND host ISNULL AND (SELECT runner ISNULL FROM runs WHERE id = run);

    -- Version 1 told a cluster of an offline `cancel` only when its next daemon started.
    INSERT INTO outbox (operations)
    SELECT json_array(json_array('finish', job, json_group_array(json_array(
        ref, 'cancelled',
        '' || json_array(ref, host, job, trigger, priority, slot, last_slot, count, state, key,
                         attempt, created, started, finished, exit_code, cpu, memory, result,
                         reason, data),
        '', json('true')))))
    FROM runs WHERE state = 'cancelled' AND ref NOTNULL AND host ISNULL AND finished > (
        SELECT json_extract(value, '$.stored_at') FROM facts WHERE name = 'cluster_position')
    GROUP BY job, id / 100;

    UPDATE runs SET cancel_request = reason, reason = NULL WHERE state IN ('claimed', 'running');
    UPDATE runs SET lane = 1 + (trigger = 'manual'), priority = 0 WHERE trigger != 'enqueue';
    UPDATE runs SET
        state = iif(due IN (0, -1), 'ready', iif(attempt, 'retrying', 'delayed')),
        in_cluster = due < 0,
        due = iif(due = -1, 0, abs(due))
    WHERE state = 'waiting';
    UPDATE runs SET reason_code = CASE
        WHEN ref GLOB 'o/*' THEN 'outage'
        WHEN reason = 'the job was removed' OR reason GLOB '* before it could run' THEN 'removed'
        WHEN reason GLOB 'claimed by *' OR reason GLOB 'it has already ended on *' THEN 'elsewhere'
        WHEN state = 'cancelled' THEN 'cancel'
        WHEN state = 'missed' THEN 'downtime'
        WHEN state = 'skipped' THEN iif(reason GLOB 'overlap*', 'overlap', 'paused')
        ELSE 'attempt' END
    WHERE reason NOTNULL;

    -- How many bytes of the disk the part's runs will take.
    ALTER TABLE intake ADD COLUMN needs INTEGER NOT NULL DEFAULT 0;

    ALTER TABLE job_states ADD COLUMN trouble_line TEXT NOT NULL DEFAULT '';
    ALTER TABLE job_states RENAME COLUMN stretch TO skipped_range;
    ALTER TABLE job_states ADD COLUMN warned_at REAL NOT NULL DEFAULT 0;
    ALTER TABLE job_states ADD COLUMN held_at REAL NOT NULL DEFAULT 0;
    ALTER TABLE job_states ADD COLUMN backfill_parallel INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE job_states ADD COLUMN backfill_slots INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE job_states ADD COLUMN counted_from REAL NOT NULL DEFAULT 0;
    ALTER TABLE job_states ADD COLUMN run_slot INTEGER NOT NULL DEFAULT 0;
    INSERT INTO joins
    SELECT s.name, json_object('arrivals', json_group_object(p.value, json_object(
        'flow', '', 'source', p.value, 'slot', r.slot, 'previous_slot', NULL,
        'finished', ifnull(r.finished, s.cursor), 'outcome', json_array('succeeded'),
        'result', ifnull(r.result, 'null'))))
    FROM job_states AS s JOIN definitions AS d USING (name), json_each(d.keys, '$.depends_on') AS p
    LEFT JOIN runs AS r ON r.id = (SELECT last_success FROM job_states WHERE name = p.value)
    WHERE instr('/' || s.parents_done || '/', '/' || p.value || '/') GROUP BY s.name;
    UPDATE job_states SET parents_done = (
        SELECT json_group_array(value) FROM definitions AS d, json_each(d.keys, '$.depends_on')
        WHERE d.name = job_states.name
            AND NOT instr('/' || parents_done || '/', '/' || value || '/')
    ) WHERE parents_done != '';
    ALTER TABLE job_states RENAME COLUMN parents_done TO parents_awaited;
    INSERT OR IGNORE INTO succeeded_slots
    SELECT job, slot, slot, 1 FROM runs WHERE state = 'succeeded' AND slot NOTNULL;
    -- Being overdue took the place of the failure that led to it.
    UPDATE job_states SET trouble = iif(failures, coalesce(
        (SELECT 'run ' || id || ' ' || replace(state, '_', ' ') || ': ' || reason
         FROM runs WHERE id = last_failure), 'run ' || last_failure || ' failed'), '')
    WHERE trouble GLOB 'overdue: *';

    UPDATE facts SET value = json_remove(value, '$.stored_at') WHERE name = 'cluster_position';

    CREATE INDEX queue ON runs (job, in_cluster, due, lane DESC, priority DESC) WHERE {WAITING};
    CREATE INDEX history ON runs (job) WHERE {HISTORY};
    CREATE INDEX notable ON runs (state) WHERE {NOTABLE};
    CREATE UNIQUE INDEX keys ON runs (job, key) WHERE {HOLDS_KEY};
    CREATE INDEX limit_keys ON runs (job, limit_key, due, priority DESC) WHERE {LIMITED};
    CREATE INDEX digests ON runs (job, digest) WHERE digest IS NOT NULL;
    CREATE INDEX flow_runs ON runs (flow, job, item) WHERE flow IS NOT NULL;
    """,
    f"""
    CREATE INDEX watched_jobs ON definitions (name) WHERE {WATCHED};
    CREATE INDEX linked_jobs ON definitions (name) WHERE {LINKED};
    """,
]
VERSION = len(MIGRATIONS)

# Marks the file as schedd's: "schd".
APPLICATION_ID = 0x73636864
