import numpy as np
from support.programs import tensor

from tensmith.cli.common.samples import Recipe, in_batches_of, make_up


def test_a_language_model_gets_ids_positions_and_padded_masks():
    specs = [
        *(tensor(name, "int64", "batch", "seq") for name in ("ids", "position_ids", "type_ids")),
        tensor("past", "float32", "batch", 2, "past", 8),
        tensor("attention_mask", "int64", "batch", "past + seq"),
    ]
    ids, positions, types, past, mask = make_up(specs, {}, {}, Recipe(4, 20, ids=50)).values()
    assert ids.min() >= 0 and 25 < ids.max() < 50
    assert (positions == np.arange(20)).all()
    assert set(types.flat) == {0, 1}
    assert (past.shape, mask.shape) == ((4, 2, 20, 8), (4, 40))
    assert mask[0].all() and mask[:, :20].all() and not mask.all()
    assert (np.diff(mask) <= 0).all()


def test_an_image_gets_three_channels():
    [image] = make_up([tensor("x", "float32", "n", "c", "h", "w")], {}, {}, Recipe()).values()
    assert image.shape == (1, 3, 224, 224)


def test_the_rows_of_a_batch_differ():
    specs = [tensor("ids", "int64", "batch", 3), tensor("fixed", "int64", 1)]
    batched = in_batches_of(2, specs, {"ids": np.array([[1, 2, 3]]), "fixed": np.array([7])})
    assert [each.tolist() for each in batched.values()] == [[[1, 2, 3], [3, 1, 2]], [7]]
