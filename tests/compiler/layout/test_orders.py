from support.models import dispatches, normal, weights

from tensmith.compiler.frontends import builder as tb

POINT = [tb.Slide(1)] * 2


def shapes_of(found):
    return [dispatch.result.shaped.shape for dispatch in found]


def test_convolutions_go_channels_last_and_pooling_follows():
    def model(x):
        y = tb.max_pool(tb.conv(x, weights(16, 3, 1, 1), POINT), [tb.Slide(2, 2)] * 2)
        return tb.conv(y, weights(5, 16, 1, 1), POINT)

    found = dispatches(model, normal(2, 3, 8, 6))
    assert shapes_of(found) == [(2, 8, 6, 16), (2, 4, 3, 16), (2, 4, 3, 5), (2, 5, 4, 3)]


def test_a_concatenation_keeps_the_layout_of_its_parts():
    def model(x):
        parts = [tb.conv(x, weights(n, 3, 1, 1), POINT) for n in (16, 9)]
        return tb.sum(tb.concatenate(parts, 1), [2, 3])

    *_, last = dispatches(model, normal(2, 3, 8, 6))
    assert last.inputs[0].shaped.shape == (2, 8, 6, 25)


def test_a_right_operand_is_copied_only_if_its_columns_are_apart():
    a, b = normal(6, 8), normal(8, 8)
    assert len(dispatches(tb.matmul, a, b)) == 1
    assert len(dispatches(lambda x, y: x @ tb.transpose(y, (1, 0)), a, b)) == 2
    assert len(dispatches(lambda x, y: x @ tb.transpose(y, (1, 0)), a[:1], b)) == 1
