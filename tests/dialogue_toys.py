"""Corpora small enough that the best reply to each source is known."""

# Only the order of the words tells the first two apart. The last source has three references.
PAIRS = [
    ("you go", "no"),
    ("go you", "yes I will go there now ."),
    ("hi", "hello ."),
    ("well ?", "why ?"),
    ("well ?", "why ?"),
    ("well ?", "I will not ."),
]
BEST = {"you go": "no", "go you": "yes I will go there now.", "hi": "hello.", "well?": "why?"}


def write_corpus(folder, pairs=PAIRS):
    folder.mkdir(exist_ok=True)
    path = folder / "pairs.tsv"
    path.write_text("".join(f"{source}\t{reply}\n" for source, reply in pairs))
    return path


def brevity(source, reply, reference):
    return -len(reply.split())
