import numpy as np
import pytest
from support.hal_kernels import download, run, upload

from tensmith import hal


def test_a_grid_past_the_limits_runs_in_pieces(cuda, queue, kernels):
    out = np.zeros(140_000, np.int32)
    queue.execute(kernels.record("number", (2, 70_000, 1), [0]), [out])
    np.testing.assert_array_equal(out, np.arange(1, out.size + 1))


def test_a_kernel_owns_its_grid_and_finds_its_counters_at_zero(cuda, device, queue, kernels):
    commands, cores = device.create_command_buffer(), device.context.card.cores
    for slot, (width, factor) in enumerate([(2, 3), (1, 10**6), (0, 5), (5, 0)]):
        kernels.dispatch(commands, "total", width, [slot], [factor])
    commands.finish()
    for _ in range(2):
        totals = np.full((4, 1), -1, np.int32)
        queue.execute(commands, list(totals))
        assert totals.ravel().tolist() == [15, sum(range(cores)), -1, -1]


def test_kernels_in_clusters_start_early_and_keep_their_order(cuda, device, queue, hopper):
    commands = device.create_command_buffer()
    for step in range(50):
        hopper.dispatch(commands, "eager", 5000, [step % 2, 1 - step % 2])
        commands.barrier()
    commands.finish()
    for buffers in [[upload(device, range(5000)) for _ in range(2)] for _ in range(2)]:
        queue.execute(commands, buffers)
        assert download(buffers[0]) == list(range(100, 5100))
    assert len(queue.profile(commands, buffers)) == 50
    assert not cuda or cuda.early_edges == 49


def test_a_driver_without_early_starts_runs_kernels_in_turn(fake_cuda, request):
    fake_cuda.version = 12020
    hopper, out = request.getfixturevalue("hopper"), np.zeros(2, np.int32)
    hopper.device.queues[0].execute(hopper.record("eager", 2, [0, 0], times=2), [out])
    assert (out.tolist(), fake_cuda.early_edges) == ([4, 4], 0)


def test_a_tensor_map_follows_its_slot_and_its_parameter(cuda, device, queue, hopper):
    commands = hopper.record("tile", 1, [0, 1], [12, 1])
    data = np.arange(2 * 200, dtype=np.int32).reshape(2, -1)
    buffers = [upload(device, each) for each in data]
    for which, rows in [(0, 9), (1, 9), (1, 3)]:
        out, expected = np.zeros((2, 8, 8), np.int32)
        queue.execute(commands, [buffers[which], out], [0, rows])
        expected[:rows] = data[which, 4:][:96].reshape(8, 12)[:rows, :8]
        np.testing.assert_array_equal(out, expected)


def test_a_tensor_map_gathers_windows(cuda, queue, hopper):
    image, out = np.arange(1, 65, dtype=np.int32).reshape(4, 4, 4), np.ones((4, 4, 4), np.int32)
    queue.execute(hopper.record("windows", 1, [0, 1], [4]), [image, out])
    assert not out[:, 0].any()
    np.testing.assert_array_equal(out[:, 1:], image[:, :3])


def test_a_tensor_map_that_cannot_be_made_is_explained(cuda, queue, hopper):
    table = list(np.zeros((2, 200), np.int32))
    with pytest.raises(hal.UsageError, match=r"tile has a tensor map .* strides \[36\]"):
        queue.execute(hopper.record("tile", 1, [0, 1], [9, 0]), table, [8])
    with pytest.raises(hal.UsageError, match="names parameter 1 of 1"):
        queue.execute(hopper.record("tile", 1, [0, 1], [12, 1]), table, [8])


def test_another_table_changes_only_the_nodes_that_use_it(fake_cuda, device, queue, kernels):
    commands = device.create_command_buffer()
    for slot in (0, 0, 0, 1):
        kernels.dispatch(commands, "number", 1, [slot])
    kept, first, second = (upload(device, [0]) for _ in range(3))
    run(device, commands, [kept, first])
    queue.execute(commands, [kept, second])
    queue.execute(commands, [kept, second])
    assert list(map(download, (kept, first, second))) == [[9], [1], [2]]
    assert fake_cuda.calls["cuGraphExecKernelNodeSetParams_v2"] == 1
    assert fake_cuda.calls["cuGraphCreate"] == 1


def test_an_input_that_keeps_growing_keeps_its_graph(fake_cuda, queue, kernels):
    commands, out = kernels.record("mirror", 1, [0, 1]), np.zeros(1, np.int32)
    for length in range(1, 2000, 100):
        queue.execute(commands, [np.full(length, length, np.int32), out], [length], [1])
        assert out[0] == length + 1
    assert fake_cuda.calls["cuGraphExecKernelNodeSetParams_v2"] == 3  # once, with both transfers
    assert fake_cuda.calls["cuGraphCreate"] == 1


def test_a_graph_follows_the_scratch_that_another_has_outgrown(fake_cuda, device, queue, kernels):
    out = upload(device, [0])
    small, large = (kernels.record("total", 1, [out], [factor]) for factor in (3, 10**6))
    for commands in (small, small, large, small, small):
        queue.execute(commands)
    assert download(out) == [3]
    assert fake_cuda.calls["cuGraphExecKernelNodeSetParams_v2"] == 1
