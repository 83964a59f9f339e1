import json
import os
import subprocess
import sys

from support import WITHOUT_UNIX

PROGRAM = r"""
import json, locale, multiprocessing, signal, sys


def check():
    from marl_envs import make, verifiers

    pairs = [("\\sqrt{12}", "2\\sqrt{3}"), ("\\sqrt{13}", "2\\sqrt{3}"), ("\u03c0/2", "\\frac{\\pi}{2}")]
    shop = make("ecommerce-v0", data="shop").tasks[0]
    return {
        "encoding": locale.getpreferredencoding(),
        "unix": hasattr(signal, "SIGALRM") or sys.modules["resource"] is not None,
        "verdicts": [verifiers.math_answer("\\boxed{" + answer + "}", gold) for answer, gold in pairs],
        "texts": [task.question for task in make("math_hier-v0", data="math").tasks] + [shop.policy],
    }


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps(pool.apply(check)))
"""
USER = {"user_id": "u", "name": {"first_name": "Zoë", "last_name": "Ng"}, "email": "u@example.com"}
STORE = {"users": {"u": USER | {"address": {"zip": "1"}, "payment_methods": {}}}, "orders": {}, "products": {}}
FILES = {
    "sitecustomize.py": WITHOUT_UNIX,
    "program.py": PROGRAM,
    "math/a.csv": "question,answer\nCafé 数学?,1\n",
    "math/b.jsonl": '{"question": "Ωμέγα?", "answer": 2}',
    "shop/requests.tsv": "request\tcustomer\tcalls\tfacts\nMy name?\tu\t[]\tZoë\n",
    "shop/db.json": json.dumps(STORE, ensure_ascii=False),
    "shop/policy.md": "Sei höflich.",
}


def test_the_verifier_and_the_loaders_need_neither_unix_nor_a_utf8_locale(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, env=os.environ | plain, capture_output=True, timeout=120
    )
    assert run.returncode == 0, run.stderr.decode(errors="replace")
    found = json.loads(run.stdout)
    assert "utf" not in found.pop("encoding").lower()
    assert found == {"unix": False, "verdicts": [True, False, True], "texts": ["Café 数学?", "Ωμέγα?", "Sei höflich."]}
