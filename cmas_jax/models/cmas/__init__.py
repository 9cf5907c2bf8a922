"""CMAS (Jing, Wang and Xing, 2019). With the paper open, read gse.py, planner.py, writer.py, plain.py and model.py."""
