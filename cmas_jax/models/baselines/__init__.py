"""The systems that CMAS is compared with.

Our choices for all of them: regions are projected to the hidden size before attention, dropout acts before the output
layer, and every loss term is divided by the number of tokens. Word-by-word models write a section as one sequence.
CoAtt and HRGR-Agent share one word decoder, which reads the topic at every word. Their beam search runs within each
sentence, and stopping and retrieval are then greedy.
"""
