"""Windows, token counts and compaction for a list that you keep yourself. No store is opened."""

from threadkeep import Policy, plain

policy = Policy(max_tokens=600)
messages, summary = [{"role": "system", "content": "You plan gardens."}], ""

for bed in range(1, 41):
    messages.append({"role": "user", "content": f"Bed {bed} gets tulips."})
    messages.append({"role": "assistant", "content": "Noted. I will order the bulbs this week."})
    # Pass summarise= to have your model write the summary. By default it is a roll-up.
    summary, messages = plain.compact(messages, policy, summary=summary)

context = plain.context(messages, policy, summary=summary)
print(f"{len(messages)} of 81 messages kept, {plain.count_tokens(messages)} tokens")
print(f"with the summary, {context.tokens} of {policy.max_tokens} tokens")

last_two = plain.context(messages, Policy(strategy="trim_last", max_messages=2), to="anthropic")
print("for Anthropic:", last_two.system, last_two.messages)
