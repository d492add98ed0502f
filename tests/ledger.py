"""The outcomes of a sweep so far, kept in a file that several runs can add to."""

import json


class Ledger:
    """`trial` and `outcome` are the named tuples of its keys and values. An outcome has a `detail`."""

    def __init__(self, path, trial, outcome):
        self.path = path
        rows = map(json.loads, path.read_text().splitlines()) if path and path.exists() else ()
        self.outcomes = {trial(*key): outcome(*value) for key, value in rows}

    def record(self, trial, outcome):
        self.outcomes[trial] = outcome = outcome._replace(detail=" ".join(outcome.detail.split())[:400])
        if self.path:
            with self.path.open("a") as file:
                file.write(json.dumps([trial, outcome]) + "\n")
