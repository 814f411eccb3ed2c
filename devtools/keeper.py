"""Stop a private PostgreSQL once its last user has gone, even one that was killed.

Each user holds a shared lock on the cluster's `users` file. The kernel drops the lock of a process that
dies, so this one only has to wait for the exclusive lock.
"""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from devtools.programs import as_server_user


def main(directory: Path, pg_ctl: str, temporary: bool) -> None:
    with (directory / "users").open() as users:
        fcntl.flock(users, fcntl.LOCK_EX)
        # This fails, harmlessly, if the server is down already.
        stop = [pg_ctl, "stop", "-D", str(directory / "data"), "-m", "immediate" if temporary else "fast"]
        subprocess.run(stop, **as_server_user())
        if temporary:
            shutil.rmtree(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], temporary=sys.argv[3] == "temporary")
