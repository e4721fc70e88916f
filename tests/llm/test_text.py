import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance._tokenizers import byte_level, sentence_piece
from tensmith.llm.text import Detokenizer, StopStrings

TOKENIZERS = {"byte level": byte_level(), "sentence piece": sentence_piece()}
texts = st.text("at  é€語😀\n", max_size=12)


def pieces_of(tokenizer, tokens, context=(), is_whole=True):
    detokenizer = Detokenizer(tokenizer.decode, context, is_whole)
    return [*map(detokenizer.add, tokens), detokenizer.rest()]


@pytest.mark.parametrize("tokenizer", TOKENIZERS.values(), ids=TOKENIZERS)
class TestDetokenizer:
    @given(prompt=texts, answer=texts)
    def test_an_answer_goes_on_from_its_prompt_in_whole_characters(self, tokenizer, prompt, answer):
        context = tokenizer.encode(f"x{prompt}.").ids
        tokens = tokenizer.encode(f"x{prompt}.{answer}").ids[len(context) :]
        assert "".join(pieces_of(tokenizer, tokens, context)) == answer

    def test_the_end_of_a_prompt_is_shown_only_if_it_was_unfinished(self, tokenizer):
        *context, last = tokenizer.encode("a\ufffdt").ids
        assert "".join(pieces_of(tokenizer, [last], context)) == "t"
        *context, last = tokenizer.encode("a€").ids
        assert "".join(pieces_of(tokenizer, [last], context, is_whole=False)) == "€"

    def test_each_character_comes_with_its_last_byte(self, tokenizer):
        tokens = tokenizer.encode("é€😀").ids[-9:]
        assert pieces_of(tokenizer, tokens) == ["", "é", "", "", "€", "", "", "", "😀", ""]

    def test_a_special_token_keeps_the_space_after_it(self, tokenizer):
        tokens = [n for token in tokenizer.encode("a t a").ids for n in (token, 2)]
        assert "".join(pieces_of(tokenizer, tokens)) == "a t a"

    def test_a_character_that_is_cut_off_is_shown_as_broken(self, tokenizer):
        pieces = pieces_of(tokenizer, tokenizer.encode("a€").ids[:-1])
        assert "".join(pieces[:-1]) == "a"
        assert set(pieces[-1]) == {"\ufffd"}


@settings(max_examples=200)
@given(st.lists(st.integers(0, 319), max_size=20))
def test_any_bytes_give_what_they_decode_to(tokens):
    tokenizer = TOKENIZERS["byte level"]
    assert "".join(pieces_of(tokenizer, tokens)) == tokenizer.decode(tokens)


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4)))
def test_no_part_of_a_stop_string_is_shown(pieces, stops):
    watcher, seen, shown = StopStrings(stops), "", ""
    for piece in pieces:
        seen, shown = seen + piece, shown + watcher.add(piece)
        found = [seen.index(stop) for stop in stops if stop in seen]
        assert watcher.is_met == bool(found)
        if found:
            assert shown == seen[: min(found)]
            return
        assert any(stop.startswith(seen[len(shown) :]) for stop in stops) or shown == seen
    assert shown + watcher.rest() == seen
