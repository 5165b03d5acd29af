"""Every command of the README and the start page, as a reader types it, offline."""

import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version

import pytest
import torch

from tests.docs.manual import ROOT, blocks, commands, quoted_commands
from tests.projects import FILES, Project

START = "docs/start.md"
WORDS = ["<pad>", *(f"word{number}" for number in range(19))]
# pip reads the second of these as the value of `build-isolation`.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_DEPS": "1", "HF_HUB_OFFLINE": "1"}
NO_SETTINGS = dict.fromkeys(("GIT_CONFIG_GLOBAL", "PIP_CONFIG_FILE"), os.devnull)
AUTHOR = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


class Shell:
    """A new environment, without nsreport, that borrows its dependencies from this one."""

    def __init__(self, home, checkout):
        venv.create(home, symlinks=True, with_pip=True)
        (packages,) = home.glob("lib/*/site-packages")
        borrowed = [path for path in sys.path if path.endswith("-packages")]
        (packages / "zz_dependencies.pth").write_text("\n".join(borrowed))
        self.home, self.checkout = home, checkout

    def run(self, command, folder, exit_code=0, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "MAKE", "VENV"))}
        path = {"PATH": f"{self.home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            command.replace("PATH/TO/nsreport", str(self.checkout)),
            shell=True,
            cwd=folder,
            env=inherited | OFFLINE | AUTHOR | NO_SETTINGS | path | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == exit_code, f"{command}\n{done.stdout}"
        return done.stdout


@pytest.fixture
def shell(tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("nsreport", "templates"):
        shutil.copytree(ROOT / name, checkout / name)
    for name in ("pyproject.toml", "README.md", "Makefile"):
        shutil.copy(ROOT / name, checkout)
    return Shell(checkout / ".venv", checkout)


@pytest.fixture
def project(tmp_path):
    """With the files that the start page asks for."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

    from tests.runtimes.onnx import onnx_files

    project = Project.create(tmp_path, {"models.py": blocks(START, "python")[0]})
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token=WORDS[0]))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token=WORDS[0]).save_pretrained(
        project.root / "model"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForSequenceClassification(BertConfig(vocab_size=20, initializer_range=0.2, **sizes)).eval()
    model.save_pretrained(project.root / "model")

    tokens = torch.randint(1, len(WORDS), (32, 6))
    labels = model(tokens).logits.argmax(-1).tolist()
    texts = [" ".join(WORDS[token] for token in row) for row in tokens]
    rows = [f"{text},{label}" for text, label in zip(texts, labels, strict=True)]
    project.write({"reviews.csv": "\n".join(["text,label", *rows])})

    exported = onnx_files.export(model, tokens, tmp_path / "float.onnx", names=["input_ids"])
    onnx_files.dynamic(exported, project.root / "int8.onnx", ())
    onnx_files.blocks(exported, project.root / "int4.onnx", ())
    project.git("init", "--quiet")
    return project


@pytest.mark.parametrize("page", ["README.md", START])
def test_no_command_stands_where_these_tests_would_miss_it(page):
    assert quoted_commands(page) == blocks(page, "sh") == blocks(page, "") == []


def test_the_start_page_passes_a_sound_model_and_fails_a_worse_one(shell, project):
    reports = []
    for command in commands(START):
        shell.run(command, project.root, exit_code=int("--base-ref" in command))
        if command.startswith("nsreport build"):
            reports.append(project.report())
    assert (shell.home / "bin/nsreport").exists()
    assert [report["verdict"] for report in reports] == ["pass", "fail", "pass"]
    first, worse, in_torch = (report["runs"][0] for report in reports)
    assert first["current"]["accuracy"]["reference_correct"] == 32
    assert worse["change"]["layers"] and in_torch["current"]["flow"] == "torchao"
    assert (project.root / ".github/workflows/nsreport.yml").exists()


def test_the_readme_installs_and_measures(shell, project):
    for command in commands("README.md"):
        if not command.startswith("make "):
            shell.run(command, project.root)
    assert (shell.home / "bin/nsreport").exists()
    assert project.report()["verdict"] == "pass"


def test_the_readmes_targets_run_the_demo_and_this_suite(shell):
    demo, test = (command for command in commands("README.md") if command.startswith("make "))
    printed = shell.run(demo, shell.checkout, TORCH=f"torch=={version('torch')}")
    assert "The gate failed, as it should" in printed
    assert sorted(path.name for path in (shell.checkout / "nsreport-demo").iterdir()) == FILES
    # This test is a part of that target, so it only asks what would run.
    planned = shell.run(test, shell.checkout, MAKEFLAGS="--dry-run")
    assert all(f"bin/{tool}" in planned for tool in ("ruff", "mypy", "lint-imports", "pytest"))
