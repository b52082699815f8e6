"""Words that the agent writes into journals, and that the rules of diagnosis recognise there."""

ASK_HUMAN = "ask_human"
EVERY_TOOL = "*"  # in a session's setting `tools`: all that the server offers
FINAL_ANSWER = "final_answer"
NO_VALID_OUTPUT = "The model gave no valid output"
NOBODY_TO_ASK = "Nobody answers ask_human in this session. Decide for yourself, or end by saying what you need."
