"""The examples' chat model: the one that the reader names, or a stand-in that needs no set-up."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata


class ObedientModel(BaseChatModel):
    """The worst case for privacy: it repeats all its context, whatever it is asked.

    Given a tool, it first calls that tool with the question.
    """

    @property
    def _llm_type(self):
        return "obedient"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tool=tools[0].name)

    def _generate(self, messages, stop=None, run_manager=None, tool=None):
        if tool and isinstance(messages[-1], HumanMessage):
            call = {"name": tool, "args": {"query": messages[-1].text}, "id": "1"}
            reply = AIMessage("", tool_calls=[call])
        else:
            context = [m for m in messages if not isinstance(m, HumanMessage)] or messages
            reply = AIMessage("\n".join(m.text for m in context if m.text))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def chat_model(name=None):
    """`name` is anything that LangChain's `init_chat_model` takes, such as "ollama:llama3.2"."""
    if not name:
        return ObedientModel()
    from langchain.chat_models import init_chat_model

    return init_chat_model(name)


class ForLlamaIndex(CustomLLM):
    """Lets LlamaIndex use the same chat model. Any of its own LLM classes would do as well."""

    model: BaseChatModel

    @property
    def metadata(self):
        return LLMMetadata()

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=self.model.invoke(prompt).text)

    def stream_complete(self, prompt, formatted=False, **kwargs):
        text = self.complete(prompt).text
        yield CompletionResponse(text=text, delta=text)
