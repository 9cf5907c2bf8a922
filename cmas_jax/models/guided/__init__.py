"""CMAS with an agenda, which a term classifier sets. All of it is beyond the paper."""
