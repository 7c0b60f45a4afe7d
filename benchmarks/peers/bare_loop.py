"""A floor: a loop written by hand. It validates nothing, and on SQLite commits each message."""

import json

from .job import REQUEST, answer, number_after


def build(job):
    read_page, db = job.tool(), None
    if job.store == "sqlite":
        import sqlite3

        db = sqlite3.connect(job.place, isolation_level=None)
        job.cleanup.callback(db.close)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE messages (run, message)")

    def run(run_id):
        messages = []

        def say(role, content):
            messages.append({"role": role, "content": content})
            if db:
                db.execute("INSERT INTO messages VALUES (?, ?)", (run_id, json.dumps(messages[-1])))
            return content

        said = say("user", REQUEST)
        while (number := number_after(said)) < job.turns:
            arguments = say("assistant", json.dumps({"number": number}))
            said = say("tool", read_page(**json.loads(arguments)))
        return say("assistant", answer(message["content"] for message in messages if message["role"] == "tool"))

    return run
