"""Runs the code of a model card as it is written, with whichever transformers is importable.

As a script, it reads a JSON list of [directory, code, records] from stdin, and prints the predictions as JSON.
"""

import contextlib
import io
import json
import sys


def run_snippet(directory, code, records):
    """Executes `code` in `directory`, and returns the results of its `predict` function for `records`."""
    namespace = {}
    with contextlib.chdir(directory), contextlib.redirect_stdout(io.StringIO()):
        exec(code, namespace)
        return [namespace["predict"](record) for record in records]


if __name__ == "__main__":
    predictions = [run_snippet(*arguments) for arguments in json.load(sys.stdin)]
    version = sys.modules["transformers"].__version__
    print(json.dumps({"predictions": predictions, "version": version, "has_imported_jax": "jax" in sys.modules}))
