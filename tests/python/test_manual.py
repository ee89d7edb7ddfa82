import importlib
import re

import pytest
from manual import DOCS, examples, run_examples

PAGES = sorted(page.name for page in DOCS.glob("*.md"))
NEED_PEERS = {"jax.md", "pytorch.md"}

GIVEN = {
    "explain.md": {
        "sp.explain(step": """
            x, y = sp.ones((8, 4)), sp.ones((4, 2))
            step, batches = sp.jit(sp.matmul), [(x, y)] * 3
        """
    },
    "loops.md": {
        "sp.scan(step": "xs, w, u = sp.ones((5, 2, 3)), sp.ones((4, 3)), sp.eye(4)",
        "nn.LSTM(32": "x, lengths = sp.ones((2, 5, 32)), sp.array([5, 3])",
    },
    "models.md": {
        # A folder of the same name takes the place of each download.
        "hf_hub_download": """
            import huggingface_hub, tokenizers
            from steppe import models
            sizes = dict(hidden_size=4, num_attention_heads=1, num_hidden_layers=1)
            squad = "distilbert/distilbert-base-cased-distilled-squad"
            models.BertForQuestionAnswering(models.BertConfig(**sizes)).save_pretrained(squad)
            models.BertModel(models.RobertaConfig(**sizes)).save_pretrained("FacebookAI/roberta-base")
            words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
            words.save(f"{squad}/tokenizer.json")
            huggingface_hub.hf_hub_download = lambda name, file: f"{name}/{file}"
        """,
        "net.state_dict()": "net = nn.Linear(2, 2)",
    },
    "probabilistic.md": {
        "svi.step(y)": "y = sp.random.normal(size=(3, 6))",
        "prob.mask(t < lengths)": """
            n, steps, lengths, ys = 3, 6, sp.array([6, 2, 4]), y.T
            move, means = sp.full((4, 4), 0.25), sp.arange(4.0)
        """,
    },
    "sampling.md": {"prob.nuts": "error, effect = sp.full(8, 10.0), sp.arange(8.0)"},
    "transforms.md": {
        "wrt=net": """
            net, x, y = nn.Linear(3, 1), sp.ones((4, 3)), sp.ones((4, 1))
            optimizer, loss = optim.SGD(net.parameters()), lambda x, y: F.mse_loss(net(x), y)
            mean_error = lambda w, x, y: F.mse_loss(x @ w, y)
            step(sp.ones((3, 1)), x, y, 0.1)
        """,
        "sp.vjp(f": "f = sp.tanh",
        "per_example": """
            backward(forward(x)[1], x)
            loss = lambda net, x, y: F.mse_loss(net(x), y)
        """,
    },
}


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in NEED_PEERS])
def test_examples_run(page, tmp_path):
    if page == "models.md":
        pytest.importorskip("huggingface_hub")
        pytest.importorskip("tokenizers")
    run_examples(page, tmp_path, GIVEN.get(page, {}))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_every_public_name_is_in_the_manual():
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in PAGES)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", text, re.DOTALL))))
    reference = (DOCS / "reference.md").read_text(encoding="utf-8")
    modules = set(re.findall(r"`(steppe[\w.]*)`", reference)) - {"steppe.jax", "steppe.torch"}
    missing = [
        f"{module}.{name}"
        for module in sorted(modules)
        for name in importlib.import_module(module).__all__
        # The other families' classes are named by a rule.
        if re.sub("DistilBert|Roberta", "Bert", name) not in words
    ]
    assert missing == []
