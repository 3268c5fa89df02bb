"""The tables, and the steps from each released version of them to the next."""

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
]
VERSION = len(MIGRATIONS)

# Marks the file as schedd's: "schd".
APPLICATION_ID = 0x73636864
