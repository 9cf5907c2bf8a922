#!/usr/bin/env python3
"""The speed baseline: the Findings module of CMAS in careful eager PyTorch.

It has the paper's sizes and spends nothing on padding: finished studies leave the batch, each
sentence runs through one writer only, as a packed sequence, and the attention keys are projected
once. Sentences are the real IU X-Ray ones. Image features are random and writers are assigned by
a crude rule, since neither changes the cost.

    python experiments/benchmarks/cmas_torch.py --reports NLMCXR_reports.tgz [--device cuda] [--bf16]

Prints one JSON line of studies per second: `il`, `rl` (one rollout a study) and `generate`. The last
two sample, which gives reports of natural length; compare only at similar words per report.
Pause other jobs first: one busy core slows PyTorch's threads many times over.
"""

import argparse
import collections
import json
import math
import os
import random
import re
import tarfile
import time
import xml.etree.ElementTree as ET

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

HIDDEN, POSITIONS, CHANNELS = 512, 49, 2048
MAX_SENTENCES, MAX_WORDS = 12, 30
UNK, BOS, EOS = 0, 1, 2
STOP, NORMAL, ABNORMAL = 0, 1, 2
NORMAL_CUES = {"no", "normal", "clear", "unremarkable", "without", "intact", "negative", "free"}

Report = list[tuple[int, list[int]]]  # (writer, word ids) for each sentence


def read_findings(archive: str) -> tuple[list[Report], int]:
    """Returns the encoded Findings sections and the size of their vocabulary."""
    texts = []
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.endswith(".xml"):
                root = ET.parse(tar.extractfile(member))
                text = root.findtext(".//AbstractText[@Label='FINDINGS']") or ""
                split = (re.findall("[a-z]+", s)[:MAX_WORDS] for s in text.lower().split("."))
                if sentences := [s for s in split if s][:MAX_SENTENCES]:
                    texts.append(sentences)
    counts = collections.Counter(w for text in texts for s in text for w in s)
    ids = {w: i for i, w in enumerate(sorted(w for w, n in counts.items() if n >= 3), start=3)}
    reports = [
        [(NORMAL if NORMAL_CUES & set(s) else ABNORMAL, [ids.get(w, UNK) for w in s]) for s in text] for text in texts
    ]
    return reports, len(ids) + 3


def sample(logits):
    return torch.multinomial(logits.float().softmax(-1), 1)[:, 0]


class Writer(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN)
        self.out = nn.Linear(HIDDEN, vocabulary)

    def read(self, gs, sentences):
        """Teacher-forced pass: hidden states, their targets and rows, and each sentence's last state."""
        steps = [torch.tensor([[BOS, *s], [*s, EOS], [row] * (len(s) + 1)]).T for row, s in enumerate(sentences)]
        packed = pack_sequence(steps, enforce_sorted=False).to(gs.device)
        _, state = self.lstm(gs[None])
        words = PackedSequence(self.embed(packed.data[:, 0]), *packed[1:])
        hidden, (last, _) = self.lstm(words, state)
        return hidden.data, packed.data[:, 1], packed.data[:, 2], last[0]

    def write(self, gs):
        """Sampling pass: each row's words and its last state."""
        rows = torch.arange(len(gs), device=gs.device)
        word = torch.full_like(rows, BOS)
        _, (h, c) = self.lstm(gs[None])
        h, c = h[0], c[0]
        sentences, last = [[] for _ in rows], torch.zeros(gs.shape, device=gs.device)
        for _ in range(MAX_WORDS):
            h, c = torch.lstm_cell(self.embed(word), (h, c), *self.lstm.all_weights[0])
            word = sample(self.out(h))
            last[rows] = h.float()
            going = word != EOS
            rows, word, h, c = rows[going], word[going], h[going], c[going]
            for row, w in zip(rows.tolist(), word.tolist()):
                sentences[row].append(w)
            if not len(rows):
                break
        return sentences, last


class Cmas(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.start = nn.Linear(CHANNELS, 2 * HIDDEN)
        self.key = nn.Linear(CHANNELS, HIDDEN)
        self.query = nn.Linear(2 * HIDDEN, HIDDEN)
        self.score = nn.Linear(HIDDEN, 1)
        self.context = nn.Linear(CHANNELS + HIDDEN, HIDDEN)
        self.gse = nn.LSTMCell(HIDDEN, HIDDEN)
        self.planner = nn.Sequential(
            nn.Linear(HIDDEN, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 3)
        )
        self.writers = nn.ModuleList([Writer(vocabulary), Writer(vocabulary)])

    def begin(self, v):
        gs, c = self.start(v.mean(1)).tanh().float().chunk(2, -1)
        return self.key(v), gs, c, torch.zeros_like(gs)

    def advance(self, v, keys, gs, c, ls):
        query = self.query(torch.cat([ls, gs], -1))
        alpha = self.score((keys + query[:, None]).tanh()).softmax(1)
        ctx = self.context(torch.cat([(alpha.mT @ v)[:, 0], ls], -1)).tanh()
        return self.gse(ctx, (gs, c))

    def loss(self, v, reports, weights):
        """Weighted negative log-likelihood. `weights` is [study, sentence]: ones, or REINFORCE's returns.

        `reports` is sorted by falling sentence count, so the live rows are always a prefix.
        """
        keys, gs, c, ls = self.begin(v)
        planned, read = [], {NORMAL: [], ABNORMAL: []}
        for n in range(len(reports[0]) + 1):
            plan = [r[n][0] if n < len(r) else STOP for r in reports if n <= len(r)]
            k = len(plan)
            gs, c = self.advance(v[:k], keys[:k], gs[:k], c[:k], ls[:k])
            planned.append((gs, torch.tensor(plan, device=v.device), weights[:k, n]))
            ls = torch.zeros(gs.shape, device=v.device)
            for kind, writer in zip((NORMAL, ABNORMAL), self.writers):
                if rows := [i for i, p in enumerate(plan) if p == kind]:
                    hidden, targets, owners, last = writer.read(gs[rows], [reports[i][n][1] for i in rows])
                    read[kind].append((hidden, targets, weights[rows, n][owners]))
                    ls = ls.index_copy(0, torch.tensor(rows, device=v.device), last.float())
        loss = 0
        for head, steps in zip((self.planner, *(w.out for w in self.writers)), (planned, *read.values())):
            if steps:
                hidden, targets, scale = map(torch.cat, zip(*steps))
                loss = loss + (F.cross_entropy(head(hidden), targets, reduction="none") * scale).sum()
        return loss / len(reports)

    @torch.no_grad()
    def rollout(self, v):
        keys, gs, c, ls = self.begin(v)
        rows = torch.arange(len(v), device=v.device)
        reports = [[] for _ in rows]
        for _ in range(MAX_SENTENCES):
            gs, c = self.advance(v, keys, gs, c, ls)
            plan = sample(self.planner(gs))
            ls = torch.zeros(gs.shape, device=v.device)
            for kind, writer in zip((NORMAL, ABNORMAL), self.writers):
                if len(picked := (plan == kind).nonzero()[:, 0]):
                    sentences, ls[picked] = writer.write(gs[picked])
                    for row, sentence in zip(rows[picked].tolist(), sentences):
                        reports[row].append((kind, sentence))
            if not (going := plan != STOP).all():
                rows, v, keys, gs, c, ls = (x[going] for x in (rows, v, keys, gs, c, ls))
            if not len(rows):
                break
        return reports


def bleu4(words: list[int], reference: list[int]) -> float:
    log_precision = 0.0
    for n in range(1, 5):
        ours, theirs = (collections.Counter(zip(*(x[i:] for i in range(n)))) for x in (words, reference))
        log_precision += math.log(((ours & theirs).total() + 1e-15) / (ours.total() + 1e-9)) / 4
    return math.exp(log_precision + min(0.0, 1 - len(reference) / max(len(words), 1)))


def returns(written: Report, truth: Report, gamma: float = 0.9) -> list[float]:
    said, score, gains = {NORMAL: [], ABNORMAL: []}, {NORMAL: 0.0, ABNORMAL: 0.0}, []
    for kind, sentence in written:
        said[kind] += sentence
        new = bleu4(said[kind], [w for k, s in truth if k == kind for w in s])
        gains.append(new - score[kind])
        score[kind] = new
    for n in reversed(range(len(gains) - 1)):
        gains[n] += gamma * gains[n + 1]
    return gains + [0.0] * (MAX_SENTENCES + 1 - len(gains))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reports", required=True, help="NLMCXR_reports.tgz")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--il-steps", type=int, default=60, help="also teaches the model when to stop")
    parser.add_argument("--steps", type=int, default=30, help="timed steps of rl and of generate")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()

    random.seed(0)
    torch.manual_seed(0)
    corpus, vocabulary = read_findings(args.reports)
    model = Cmas(vocabulary).to(args.device)
    adam = torch.optim.Adam(model.parameters(), lr=5e-4, fused=True)
    v = torch.rand(args.batch_size, POSITIONS, CHANNELS, device=args.device) * 0.2
    precision = torch.autocast(v.device.type, torch.bfloat16, enabled=args.bf16)
    words_written = collections.defaultdict(list)

    def update(features, reports, weights):
        with precision:
            loss = model.loss(features, reports, weights)
        adam.zero_grad()
        loss.backward()
        adam.step()
        loss.item()

    def roll(name):
        with precision:
            written = model.rollout(v)
        words_written[name] += [sum(len(s) for _, s in report) for report in written]
        return written

    def il(batch):
        update(v, batch, torch.ones(len(batch), MAX_SENTENCES + 1, device=v.device))

    def rl(batch):
        written = roll("rl")
        order = sorted(range(len(batch)), key=lambda i: -len(written[i]))
        weights = torch.tensor([returns(written[i], batch[i]) for i in order], device=v.device)
        update(v[order], [written[i] for i in order], weights)

    def generate(_):
        roll("generate")

    def studies_per_second(step, count):
        batches = [sorted(random.sample(corpus, args.batch_size), key=len, reverse=True) for _ in range(count + 2)]
        for batch in batches[:2]:
            step(batch)
        start = time.perf_counter()
        for batch in batches[2:]:
            step(batch)
        return round(count * args.batch_size / (time.perf_counter() - start), 1)

    machine = {"threads": torch.get_num_threads(), "load_at_start": round(os.getloadavg()[0], 2)}
    result = {"il": studies_per_second(il, args.il_steps)}
    adam.param_groups[0]["lr"] = 1e-6
    result |= {name: studies_per_second(step, args.steps) for name, step in (("rl", rl), ("generate", generate))}
    result |= {f"{name}_words_per_report": round(sum(n) / len(n), 1) for name, n in words_written.items()}
    print(json.dumps(result | machine | {"vocabulary": vocabulary, "torch": torch.__version__, **vars(args)}))


if __name__ == "__main__":
    main()
