import json
import zipfile

import numpy as np
import pytest

from delayed_envs.dialogue import corpus as corpora
from delayed_envs.dialogue import moses, origins, tokenized
from delayed_envs.dialogue.corpus import load_corpus
from delayed_plugins import Tokens

EXPECTED = [("Hi , Zoë .", "Hello ."), ("Who is it ?", 'It \'s " me " ; 42 .')]
TSV = 'Hi, Zoë.\tHello.\nWho is it?\tIt\'s "me"; 42.\n'
CSV = '"Hi, Zoë.",Hello.\nWho is it?,"It\'s ""me""; 42."\n'
RECORDS = [line.split("\t") for line in TSV.splitlines()]


def texts(corpus, split="all"):
    pairs, spaces = (
        corpus.splits[split],
        (Tokens(corpus.source_words, 1), Tokens(corpus.reply_words, 1)),
    )
    rows = zip(pairs.sources, pairs.references, strict=True)
    return [(spaces[0].text(source), spaces[1].text(reference)) for source, reference in rows]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv(tokenized.CACHE_VARIABLE, str(tmp_path / "cache"))

    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV),
        ("A.TXT", "\ufeff" + TSV.replace("\n", "\r\n\t\r\n")),
        ("a.tsv", TSV.replace("'", "\u2019").replace("ë", "e\u0308")),
        ("a.tsv", f"My pairs\n\nSource\t Reply \n{TSV}"),
        ("a.tsv", 'Hi, Zoë.\tHello.\nWho is it?\t"It\'s ""me""; 42."\n'),
        ("a.csv", TSV),
        ("a.csv", CSV),
        ("a.csv", f"0,1\n{CSV}"),
        ("a.csv", ",0,1\n" + "".join(f"{n},{line}" for n, line in enumerate(CSV.splitlines(True)))),
        ("a.csv", f"question,reply_text\n{CSV}"),
        ("a.csv", f"Export,,\nDate,2027-01-04\n,,\nPROMPT,RESPONSE,\n{CSV},,\n"),
        ("a.csv", "source,reply\n" + CSV.replace("\n", "\nsource,reply\n", 1)),
        ("a.csv", 'id;answer;question\n1;Hello.;Hi, Zoë.\n2;"It\'s ""me""; 42.";"Who\nis it?"\n'),
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.jsonl", "\n".join(json.dumps({"Target": b, "n": 1, "source": a}) for a, b in RECORDS)),
    ],
)
def test_files_as_people_save_them(name, content, saved):
    assert texts(load_corpus(saved(name, content))) == EXPECTED


def test_a_bare_tsv_keeps_its_quotes(saved):
    path = saved("a.tsv", '"Go," he said.\tNo.\n"Why\tBecause.\nSo\tthen"\n')
    expected = [('" Go , " he said .', "No ."), ('" Why', "Because ."), ("So", 'then "')]
    assert texts(load_corpus(path)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "holds no pairs"),
        ("a.csv", "source,reply\n\n", "holds no pairs"),
        ("a.tsv", f"{TSV}\nalone\n", "line 4 has 1 column, not 2"),
        ("a.csv", "a b,c\nd e,f\nWell, yes,no\n", "line 3 has 3 columns, not 2"),
        ("a.csv", "source,reply\nWell, yes,no\n", "line 2 has 3 columns, not 2"),
        ("a.csv", "source,reply\nHi,Yes\n,Yes\n", "line 3 has an empty source"),
        ("a.csv", 'Hi,Yes\n"Hi,Yes\nHi,No\n', "line 2 has a stray or unclosed quote"),
        ("a.csv", "context,question,answer\na,b,c\n", "line 1 has both context and question"),
        ("a.tsv", f"{TSV}Question\tAnswer\n{TSV}", "line 3 looks like a header"),
        ("a.tsv", TSV.encode("cp1252"), "line 1 is not UTF-8"),
        ("a.jsonl", '["a", "b"]\n["a", "b"\n', "line 2 is not JSON"),
        ("a.jsonl", '{"x": "a", "y": "b"}', 'line 1 must be {"source"'),
        ("a.jsonl", '{"source": "a", "reply": null}', "line 1 has a reply that is not text"),
        ("a.tsv", "a " * 13 + "\tb", "none of its 1 pairs fits max_tokens=12"),
        ("a.json", '[{"source": "a", "reply": "b"}]', "Save JSON Lines"),
        ("a.jsonl", '["a", "b \\ud83d"]', "line 1 has half of a character"),
        ("a.xlsx", "", "give a .tsv, .csv or .jsonl"),
        ("a.zip", "PK", "is no zip"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name, content, message, saved):
    with pytest.raises(ValueError, match=message) as caught:
        load_corpus(saved(name, content))
    assert name in str(caught.value)


def test_missing_oversized_and_emptied_corpora(saved, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no such file"):
        load_corpus(tmp_path / "none.tsv")
    with pytest.raises(ValueError, match="fewer than min_count=3 times"):
        load_corpus(saved("a.tsv", TSV), min_count=3)
    monkeypatch.setattr(origins, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="the limit"):
        load_corpus(saved("a.tsv", TSV))


SPOKEN = ["Café?", "Wait\x85 no.", "", "Yes.", "No."]
LINES = "".join(
    f"L{number} +++$+++ u0 +++$+++ m0 +++$+++ ANN +++$+++ {text}\n"
    for number, text in reversed(list(enumerate(SPOKEN)))
).encode("iso-8859-1")
TALKS = "".join(
    f"u0 +++$+++ u1 +++$+++ m0 +++$+++ {names}\n"
    for names in (["L0", "L1", "L2"], ["L3", "L4", "L3"])
)


@pytest.mark.parametrize("inside", ["", "cornell movie-dialogs corpus/", "a/b/"])
def test_cornell_as_a_zip_or_a_folder_at_any_depth(inside, saved, tmp_path):
    files = {"movie_lines.txt": LINES, "movie_conversations.txt": TALKS, "._movie_lines.txt": "x"}
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(inside + name, content)
            saved(f"c/{inside}{name}", content)
    for path in ("c.zip", "c", f"c/{inside}movie_lines.txt"):
        corpus = load_corpus(tmp_path / path)
        assert texts(corpus) == [("Café ?", "Wait no ."), ("Yes .", "No ."), ("No .", "Yes .")]
        assert "Of 4 pairs read, max_tokens=12 left out 1" in corpus.report


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"movie_conversations.txt": TALKS + "u0 +++$+++ u1\n"}, "line 3 of .* has 2 fields"),
        ({"movie_conversations.txt": TALKS.replace("L4", "L9")}, "line 2 of .* names L9"),
        ({}, "holds no movie_conversations.txt"),
        ({"old/movie_lines.txt": LINES}, "holds both"),
    ],
)
def test_a_broken_cornell_corpus(files, message, saved, tmp_path):
    for name, content in ({"movie_lines.txt": LINES} | files).items():
        saved(f"c/{name}", content)
    with pytest.raises(ValueError, match=message):
        load_corpus(tmp_path / "c")


def test_each_side_is_counted_apart_and_only_over_short_pairs(saved):
    lines = ["a b\tx", "a\ty x", "b a\ty y", "c\tx", "x\tx", "c c c\tx"]
    corpus = load_corpus(saved("a.tsv", "\n".join(lines)), min_count=2, max_tokens=2)
    assert corpus.source_words == ("<unk>", "<pad>", "a", "b")
    assert corpus.reply_words == ("<unk>", "<pad>", "<s>", "</s>", "x", "y")
    assert texts(corpus) == [("a b", "x"), ("a", "y x"), ("b a", "y y")]


@pytest.mark.parametrize("seed", range(3))
def test_the_splits_share_no_source_and_ignore_the_files_order(seed, saved):
    rng = np.random.default_rng(seed)
    # Spacing differs within a source, and makes no other one.
    lines = [f"s{n}{' ' * rng.integers(2)}?\tr{rng.integers(9)}" for n in rng.zipf(1.3, 2000) % 500]
    corpus = load_corpus(saved("a.tsv", "\n".join(lines)), held_out=0.2)
    train, held = ({source for source, _ in texts(corpus, s)} for s in ("train", "held-out"))
    assert not train & held and abs(len(held) - 0.2 * len(train | held)) <= 0.5
    assert sorted(texts(corpus, "train") + texts(corpus, "held-out")) == sorted(texts(corpus))
    shuffled = load_corpus(saved("b.tsv", "\n".join(rng.permutation(lines))), held_out=0.2)
    assert shuffled.reply_words == corpus.reply_words
    assert sorted(texts(shuffled, "held-out")) == sorted(texts(corpus, "held-out"))


def test_the_cache_serves_other_counts_and_follows_the_files_content(saved, tmp_path, monkeypatch):
    calls, real = [], moses.tokenize
    monkeypatch.setattr(moses, "tokenize", lambda text: calls.append(text) or real(text))
    path = saved("a.tsv", TSV * 2)
    assert texts(load_corpus(path)) == EXPECTED * 2 and len(calls) == 4
    assert texts(load_corpus(path, min_count=2)) == EXPECTED * 2 and len(calls) == 4
    (entry,) = (tmp_path / "cache").rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:100])
    corpora._prepared.cache_clear()
    assert texts(load_corpus(path)) == EXPECTED * 2 and len(calls) == 8
    assert texts(load_corpus(saved("a.tsv", "New\tone"))) == [("New", "one")]


def test_a_cache_that_cannot_be_written_costs_only_time(saved):
    saved("cache", "a file in the folder's place")
    assert texts(load_corpus(saved("a.tsv", TSV))) == EXPECTED


def test_the_built_in_corpus_is_real_text_without_its_repeats():
    corpus = load_corpus()
    assert "Of 1,176 pairs read" in corpus.report and ("Hello", "Hi") in texts(corpus)


def test_our_tokenizer_is_the_librarys():
    from sacremoses import MosesTokenizer

    lines = [
        text for pair in origins._read_chatterbot(*origins.origin_of(None).paths) for text in pair
    ]
    theirs = MosesTokenizer()
    for line in filter(str.isascii, lines):
        assert moses.tokenize(line) == theirs.tokenize(line, escape=False)
