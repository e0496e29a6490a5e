"""What runtime/compat.py takes from the private parts of Ray and Prefect is still there, and still needed.

The guarantees themselves are tested on the whole command, in test_embedded.py and test_service.py.
"""

import gc
import signal
import sys
import time
from inspect import getsource

import pytest
import ray
import ray.train.torch
from prefect.exceptions import TerminationSignal
from prefect.utilities.engine import capture_sigterm, is_prefect_sigterm_handler_installed
from ray._private import services
from ray.exceptions import ActorDiedError
from ray.train import RunConfig
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2._internal.execution.controller import state

from panopose_flows.runtime import compat
from panopose_flows.runtime.ray_cluster import ray_cluster as connected


def test_ray_is_on_loopback_with_no_api_server(ray_cluster):
    assert "ray_constants.ENABLE_RAY_CLUSTER" in getsource(services)
    assert "self.start_api_server(" in getsource(compat.Node.start_head_processes)
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    assert not {"dashboard", "monitor"} & ray._private.worker._global_node.all_processes.keys()
    assert 1 <= ray.cluster_resources()["CPU"] <= compat.get_num_cpus()


def test_every_worker_collects_garbage_as_the_command_does(ray_cluster):
    threshold = ray.remote(runtime_env={"env_vars": {"A_NEW": "process"}})(lambda: gc.get_threshold())
    assert ray.get(threshold.remote()) == gc.get_threshold()


def test_a_reader_of_the_stream_imports_no_torch(ray_cluster, monkeypatch):
    monkeypatch.setattr(ray.data.DataContext.get_current(), "custom_execution_callback_classes", [])
    compat.rest_data_scheduler()

    @ray.remote(runtime_env={"env_vars": {"ANOTHER_NEW": "process"}})
    def imported(context):
        import panopose_storage.store.training.stream  # noqa: F401

        return set(sys.modules)

    assert "torch" not in ray.get(imported.remote(ray.data.DataContext.get_current()))


def test_prefect_knows_a_sigterm_for_its_own_while_ray_runs(ray_cluster):
    with capture_sigterm():
        with pytest.raises(TerminationSignal), connected():
            assert signal.getsignal(signal.SIGTERM).__name__ == "relay"
            assert is_prefect_sigterm_handler_installed()
            signal.raise_signal(signal.SIGTERM)
        assert is_prefect_sigterm_handler_installed()


def test_the_trainer_leaves_ctrl_c_alone_and_starts_no_idle_process(tmp_path):
    def callbacks(kind, folder):
        trainer = kind(list, torch_config=compat.Rendezvous(folder=folder), run_config=RunConfig(storage_path=tmp_path))
        return {type(one).__name__ for one in trainer._create_default_callbacks()}

    plain = callbacks(ray.train.torch.TorchTrainer, None)
    assert plain - callbacks(compat.InterruptibleTrainer, None) == {"DatasetsCallback"}
    left_out = plain - callbacks(compat.InterruptibleTrainer, tmp_path)
    assert left_out == {"DatasetsCallback", "PlacementGroupCleanerCallback"}
    assert "self._register_sigint_handler(" in getsource(ray.train.torch.TorchTrainer._initialize_and_run_controller)
    assert "sys.exit(0)" in getsource(ray.train.torch.TorchTrainer._register_sigint_handler)


def test_ray_train_still_has_no_file_store():
    assert "either 'env' or 'tcp'" in getsource(ray.train.torch.TorchConfig().backend_cls.on_start)


def test_the_wait_for_workers_begins_anew_when_they_are_lost():
    wait, waiting = compat.WaitForWorkers(0, TimeoutError()), state.RestartingState(None)
    scheduling, running = state.SchedulingState(None), state.RunningState()
    for before, after in [(state.InitializingState(), scheduling), (scheduling, running), (running, waiting)]:
        wait.after_controller_state_update(before, after)
    for before, after in [(waiting, waiting), (scheduling, state.ReschedulingState(None))]:
        with pytest.raises(TimeoutError):
            wait.after_controller_state_update(before, after)


def test_a_preempted_worker_is_told_from_a_lost_one():
    death = ActorDiedError()
    assert not compat.was_preempted(WorkerHealthCheckFailedError("", death))
    death._preempted = True
    assert compat.was_preempted(WorkerHealthCheckFailedError("", death))


def test_ray_datas_statistics_stay_with_the_first_to_ask():
    source = getsource(compat.get_or_create_stats_actor)
    assert "get_node_id()" in source
    assert 'lifetime="detached"' in source


def test_ray_train_and_ray_data_find_the_coordinator_that_was_started_ahead(ray_cluster):
    compat.start_shared_actors()
    assert ray.get_actor("AutoscalingCoordinator", namespace="AutoscalingCoordinator")
    assert "get_if_exists=True" in getsource(compat.get_or_create_autoscaling_coordinator)


def test_ray_datas_scheduler_rests_while_blocks_wait(ray_cluster, monkeypatch):
    rests = []
    monkeypatch.setattr(ray.data.DataContext.get_current(), "custom_execution_callback_classes", [])
    monkeypatch.setattr(compat, "sleep", rests.append)
    compat.rest_data_scheduler()
    for _ in ray.data.range(20, override_num_blocks=20).iter_batches(batch_size=None, prefetch_batches=0):
        time.sleep(0.1)
    assert any(rests)
