"""Our own recipe, beyond the papers: the reader, the agenda, the phrasebook and the model that writes from them."""
