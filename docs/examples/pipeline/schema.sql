CREATE TABLE orders (placed timestamptz, shop text, product text, cents int);
CREATE INDEX ON orders (placed);
CREATE TABLE totals (day date, kind text, name text, orders int, cents bigint);

-- An order every ten minutes, in the autumn of 2025 and in the last two weeks.
INSERT INTO orders
SELECT placed, (ARRAY['north', 'south'])[1 + n % 2],
       (ARRAY['tea', 'coffee', 'scone'])[1 + n % 3], 200 + n % 7 * 50
FROM (SELECT generate_series(timestamptz '2025-10-01 00:00Z', '2025-12-01 00:00Z', '10 min')
      UNION SELECT generate_series(now() - interval '14 days', now(), '10 min')) AS times (placed),
     LATERAL (SELECT extract(epoch FROM placed)::bigint / 600) AS numbers (n);
