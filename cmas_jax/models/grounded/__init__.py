"""Guided CMAS whose agenda is the reader's, and whose writers keep to vetted sentences. It is beyond the paper."""
