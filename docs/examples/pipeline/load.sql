BEGIN;
CREATE TEMPORARY TABLE fresh (kind text, name text, orders int, cents bigint);
\copy fresh FROM pstdin (FORMAT csv)
DELETE FROM totals WHERE day = :'day';
INSERT INTO totals SELECT :'day', * FROM fresh;
COMMIT;
