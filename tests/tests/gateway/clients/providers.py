"""Calls the mock providers through their real clients, and prints each reply."""

# Reading these libraries' types would take mypy longer than the test takes.
# mypy: disable-error-code=import-not-found

import os
import ssl
import urllib.request

import anthropic
import openai
from anthropic.types import MessageParam
from openai.types.chat import ChatCompletionUserMessageParam

KEY = os.environ["API_KEY"]


def call_openai() -> None:
    client = openai.OpenAI(base_url="https://openai.test/v1", api_key=KEY, max_retries=0)
    messages: list[ChatCompletionUserMessageParam] = [{"role": "user", "content": "Hi"}]
    print(
        client.chat.completions.create(model="chat", messages=messages).choices[0].message.content
    )
    chunks = client.chat.completions.create(
        model="chat-streamed",
        messages=messages,
        stream=True,
        stream_options={"include_usage": True},
    )
    print("".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices))
    print(client.responses.create(model="responses", input="Hi").output_text)
    events = client.responses.create(model="responses-streamed", input="Hi", stream=True)
    print("".join(event.delta for event in events if event.type == "response.output_text.delta"))


def call_anthropic() -> None:
    client = anthropic.Anthropic(base_url="https://anthropic.test", api_key=KEY, max_retries=0)
    messages: list[MessageParam] = [{"role": "user", "content": "Hi"}]
    message = client.messages.create(model="messages", messages=messages, max_tokens=50)
    print("".join(block.text for block in message.content if block.type == "text"))
    with client.messages.stream(
        model="messages-streamed", messages=messages, max_tokens=50
    ) as stream:
        print("".join(stream.text_stream))


def call_strictly() -> None:
    context = ssl.create_default_context()
    assert context.verify_flags & ssl.VERIFY_X509_STRICT
    with urllib.request.urlopen("https://api.test/strict", context=context) as answer:
        print(answer.read().decode(), end="")


call_openai()
call_anthropic()
call_strictly()
