"""The index of words by which waiting runs are found."""

TABLES = """
CREATE TABLE interlock_words (run_id {name} NOT NULL, term {name} NOT NULL, PRIMARY KEY (run_id, term)) {clustered};
CREATE INDEX interlock_words_by_term ON interlock_words (term, run_id);
CREATE INDEX interlock_waiting_due
    ON interlock_runs (agent, coalesce(tenant, ''), status, coalesce(due, 1e18), id) WHERE waiting;
"""
PLACE_BY_DUE = "coalesce(due, 1e18)"

# Parts of an append that has a header. :list is the run's terms, as JSON.
DROP_TERMS = "DELETE FROM interlock_words WHERE run_id = :run_id AND term NOT IN (SELECT value FROM {each})"
ADD_TERMS = "INSERT INTO interlock_words SELECT :run_id, value FROM {each} WHERE TRUE ON CONFLICT DO NOTHING"

# A search starts from the runs of its rarest term if they are fewer than this, and sorts them. Otherwise it walks
# the runs in order, where matches are then close together.
FEW = 1000
# The range makes Postgres read the index in order and stop. Given "term = value", it would gather every match first.
RAREST = f"""SELECT value, (
        SELECT count(*) FROM (SELECT term FROM interlock_words WHERE term >= value ORDER BY term LIMIT {FEW}) first
        WHERE term = value)
    FROM {{each}} ORDER BY 2 LIMIT 1"""


def has_term(name: str) -> str:
    """The condition that a run has the term which is bound to this name. No planner turns it into a join."""
    return f"(SELECT 1 FROM interlock_words WHERE run_id = interlock_runs.id AND term = :{name}) = 1"
