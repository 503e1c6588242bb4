"""``TextFeatures``, against n-grams that are counted one by one."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_cl import TextFeatures
from sklearn_cl.features._text import ngram_rows, projected

TEXTS = ["my card is lost", "i lost my cards", "where is the refund", "a", "refund refund please"]


def plain_ngrams(text):
    words = text.split()
    of_words = {("word", gram) for gram in [*words, *pairwise(words)]}
    padded = [f" {word} " for word in words]
    of_characters = {w[i : i + n] for w in padded for n in (2, 3, 4) for i in range(len(w) - n + 1)}
    row = dict.fromkeys(of_characters, len(of_characters) ** -0.5)
    row |= dict.fromkeys(of_words, 0.5 * len(of_words) ** -0.5)
    return pd.Series(list(row.values()), list(map(str, row))) / 1.25**0.5


def test_hashing_and_projecting_keep_the_angles_between_texts():
    plain = pd.concat(map(plain_ngrams, TEXTS), axis=1).fillna(0).to_numpy().T
    hashed, dense = ngram_rows(TEXTS), projected(TEXTS, 20000, seed=0)
    assert_allclose(hashed @ hashed.T, plain @ plain.T, atol=0.03)  # one collision is 0.025
    assert_allclose(dense @ dense.T / 20000, plain @ plain.T, atol=0.04)


@pytest.mark.parametrize(
    "texts",
    [
        ("カードをなくしました", "カードをなくした", "返金はいつですか"),
        ("我的卡丢了", "卡丢了怎么办", "什么时候退款"),
        ("потерял карту", "карта потеряна", "где возврат"),
        ("فقدت بطاقتي", "فقدت البطاقة", "أين المبلغ"),
        ("मेरा कार्ड खो गया", "कार्ड खो दिया", "पैसे कब मिलेंगे"),
        ("บัตรของฉันหาย", "ทำบัตรหาย", "ขอเงินคืน"),
        ("😡😡 late", "😡😡", "🙂"),
        ("broken \ud800 text", "broken text", "other"),
    ],
    ids=range(8),
)
def test_similar_texts_are_near_in_any_script(texts):
    a, b, c = TextFeatures(2000, random_state=0).fit_transform(texts)
    assert np.linalg.norm(a - b) < 0.95 * np.linalg.norm(a - c)


def test_case_punctuation_and_unicode_forms_do_not_count():
    rows = TextFeatures(50).fit_transform(["Café, CARD!", "cafe\u0301 card", " café\tｃａｒｄ\n"])
    assert_allclose(rows, rows[[0, 0, 0]])


@pytest.mark.parametrize(
    "container",
    [tuple, np.array, pd.Series, pl.Series, pd.Categorical, lambda t: pd.DataFrame({"text": t})],
)
def test_any_container(container):
    model = TextFeatures(50).fit(TEXTS)
    assert_array_equal(model.transform(container(TEXTS)), model.transform(TEXTS))


def test_a_missing_text_is_an_empty_one():
    rows = TextFeatures(50).fit_transform(["card", "", None, np.nan, "?!"])
    assert rows[0].any()
    assert not rows[1:].any()


@pytest.mark.parametrize(
    ("bad", "message"),
    [("one text", "in a list"), ([["a", "b"]], "TableFeatures"), ([b"a"], "bytes")],
)
def test_other_input_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        TextFeatures().fit(bad)
