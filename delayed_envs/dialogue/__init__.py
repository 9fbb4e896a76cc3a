"""`Dialogue-v0`: write a reply a token at a time, and be paid when it ends."""
