import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerkit as lk

terms = st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3)


@given(terms, st.randoms(), st.lists(st.integers(1, 4), min_size=4, max_size=4))
def test_agrees_with_numpy(terms, random, sizes):
    size, rng = dict(zip("abcd", sizes, strict=True)), np.random.default_rng(0)
    arrays = [rng.normal(size=[size[c] for c in term]) for term in terms]
    letters = sorted(set("".join(terms)))
    for _ in range(8):
        subscripts = (
            ",".join(terms)
            + "->"
            + "".join(random.sample(letters, random.randint(0, len(letters))))
        )
        np.testing.assert_allclose(
            lk.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), atol=1e-12
        )


@pytest.mark.parametrize(
    ("subscripts", "explicit", "shapes"),
    [
        ("...i,io->...o", "abi,io->abo", [(2, 3, 4), (4, 5)]),
        ("...i,...o->io", "abi,abo->io", [(2, 3, 4), (2, 3, 5)]),
        ("...o,io->...i", "ao,io->ai", [(2, 5), (4, 5)]),
        ("...ij,...jk->...ki", "abij,bjk->abki", [(2, 3, 4, 5), (3, 5, 6)]),
        ("bij,bjk->bik", "bij,bjk->bik", [(1, 2, 3), (4, 3, 2)]),
        ("kj,ji", "kj,ji->ik", [(2, 3), (3, 4)]),
    ],
)
def test_ellipsis_broadcasting_and_implicit_output(subscripts, explicit, shapes):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    np.testing.assert_allclose(
        lk.einsum(subscripts, *arrays), np.einsum(explicit, *arrays), atol=1e-12
    )


def test_takes_lists_and_refuses_wrong_shapes():
    assert lk.einsum("i,i->", [1, 2], [3, 4]) == 11
    with pytest.raises(ValueError, match="does not fit"):
        lk.einsum("ij,jk->ik", np.ones(3), np.ones((3, 2)))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("subscripts", ["bpti,tio->bpo", "bpti,bpo->tio", "bpti,bpo->btio"])
def test_a_product_too_large_to_copy_is_the_same_in_pieces(subscripts, rows):
    sizes, rng = {"b": rows, "p": 1100, "t": 40, "i": 30, "o": 2}, np.random.default_rng(0)
    terms = subscripts.partition("->")[0].split(",")
    arrays = [rng.normal(size=[sizes[letter] for letter in term]) for term in terms]
    found, expected = lk.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
