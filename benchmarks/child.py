"""Call a contender's function in a process of its own, and leave its value beside the call."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    function, arguments, options = pickle.loads((folder / "call").read_bytes())
    value = function(folder / "scores.zarr", *arguments, **options)
    (folder / "value").write_bytes(pickle.dumps(value))
