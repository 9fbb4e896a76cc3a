"""Encoder-decoders that write replies: Rainbow (Retkowski and Waibel, 2021), and its baseline."""
