-- Has PostgreSQL turn away a holder that was paused past its grant. Load it once:
--
--   psql -f fencing.sql
--
-- Then begin each transaction under a lock with a call of fence(), which fails if a later holder has been there:
--
--   holdfast run billing -- sh -c 'psql -v ON_ERROR_STOP=1 --single-transaction \
--     -c "SELECT fence('\''billing'\'', $HOLDFAST_FENCING_TOKEN)" -f invoices.sql'

CREATE TABLE fences (
  lock text PRIMARY KEY,
  token bigint NOT NULL
);

-- The row stays locked until the transaction ends, so a successor cannot slip in between the check and the writes.
CREATE FUNCTION fence(lock_name text, fencing_token bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO fences VALUES (lock_name, fencing_token)
  ON CONFLICT (lock) DO UPDATE SET token = excluded.token WHERE fences.token <= excluded.token;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'fencing token % for % is stale', fencing_token, lock_name;
  END IF;
END
$$;
