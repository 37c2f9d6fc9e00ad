"""Runs the Inspect example with a scripted model, and prints each sample's score.

usage: inspect_eval.py SERVER_URL
"""

import sys
from pathlib import Path

from inspect_ai import eval as evaluate
from inspect_ai.model import ModelOutput, ModelUsage, get_model

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from inspect_task import fixbay

EDIT = {
    "path": "book.go",
    "old_text": "id >= len(b.entries) {",
    "new_text": "id >= len(b.entries) || b.entries[id].voided {",
}


def model(messages, *_):
    if len(messages) == 1 and "voiding" in messages[0].text:
        output = ModelOutput.for_tool_call("mockllm", "edit_file", EDIT)
    else:
        output = ModelOutput.from_content("mockllm", "Done.")
    # Otherwise Inspect downloads a tokenizer to count them.
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


[log] = evaluate(
    fixbay(sys.argv[1], ["book", "ports"]),
    model=get_model("mockllm/model", custom_outputs=model),
    display="none",
)
assert log.status == "success", log.error
print({sample.id: sample.scores["verdict"].value for sample in log.samples})
