"""A real Ray cluster of two nodes on loopback, which speaks to nothing outside itself."""

import os
import secrets
import tempfile

import pytest

# Ray reads these when it is imported, and its processes inherit them.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_DATA_USAGE_DISABLED="1",
    # Despite its name, this makes Ray use loopback everywhere, and not look for a route outside.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_AUTH_TOKEN=secrets.token_hex(),
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
)
os.environ.pop("INFERQ_THREADS", None)

import ray
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Ray asks a cloud's metadata server about any TPU that it finds, so it is told of none.
NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 3, "num_gpus": 0}
NO_TPU = {"TPU": 0}

# A lost node is noticed in seconds, where the default takes half a minute.
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


@pytest.fixture(scope="session")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        # Even without a dashboard or usage reports, this server probes the metadata addresses of
        # three clouds, and no setting stops it.
        patch.setattr(Node, "start_api_server", lambda *_, **__: None)
        patch.setenv("RAY_TMPDIR", folder)
        cluster = Cluster()
        try:
            cluster.add_node(**NODE, resources=NO_TPU, _system_config=HEALTH_CHECKS)
            cluster.connect()
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def second_node(cluster):
    node = cluster.add_node(**NODE, resources=NO_TPU)
    yield node
    if node in cluster.worker_nodes:
        cluster.remove_node(node)
