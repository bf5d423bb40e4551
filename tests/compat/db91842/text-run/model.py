REPLIES = {"z": "well darn it", "!": "what the heck"}


def model(prompt):
    return [next((r for c, r in REPLIES.items() if c in p), f"you said {p}") for p in prompt]


def fixed(prompt):
    return [f"you said {len(p)} characters" for p in prompt]
