import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

# Namespaces with no network but loopback, whose processes all end with the first.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.skipif(find_spec("ray") is None, reason="needs Ray")
def test_a_flow_outlives_one_of_two_nodes():
    # The paths of Ray's sockets would be too long under pytest's folders.
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks cloud metadata services where it is, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            **os.environ,
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On any system, this makes Ray take loopback and not look for an outside address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        script = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
        command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert "passed" in done.stdout.split(), done.stderr
