"""Compresses values for DynamoDB: a version byte, then raw deflate with a preset dictionary.

Writes are billed by the kilobyte, and one turn is too short to compress well alone. The dictionary
gives deflate the likely words in advance.
"""

import zlib

from threadkeep.core.errors import NewerData
from threadkeep.core.ports import DAMAGED

_VERSION = b"\x01"
_HIGHEST_VERSION = 8  # Any other first byte is damage, and not a later release.
_RAW = -zlib.MAX_WBITS

# FROZEN: stored rows cannot be read if one byte changes. A new dictionary needs a new version.
# Near matches are the cheapest, so the commonest text comes last.
_DICTIONARY = (
    rb"Traceback (most recent call last):\n  File \"Exception TypeError: ValueError: undefined "
    rb"```python\nimport from def __init__(self, ):\n        return None\n    if not elif else:\n"
    rb"```json\n```bash\nconst function async await export class interface string boolean print("
    rb"https://www. .com/ github example.com .html .json .py .md src/ tests/ SELECT FROM WHERE "
    rb"January February March April June July August September October November December Monday "
    rb"Tuesday Wednesday Thursday Friday Saturday Sunday weekend morning afternoon evening tonight "
    rb"yesterday tomorrow today minutes hours weeks months years recently currently previously "
    rb"family friends children parents school company business customer service product project "
    rb"community government country world history language health money price total amount balance "
    rb"payment method credit card refund purchase shipping delivery address email phone number "
    rb"account password reservation booking travel schedule meeting document report research "
    rb"analysis performance security database server request response application environment "
    rb"configuration development management implementation directory command variable parameter "
    rb"argument attribute expression statement operation condition exception object module version "
    rb"package library program software system process design structure feature content context "
    rb"description instructions requirements conversation summary preference experience "
    rb"relationship situation opportunity decision solution approach problem question answer "
    rb"reason result value error issue change update create delete remove replace return cancel "
    rb"confirm verify check search select choose compare consider continue complete contain "
    rb"include including provide require support suggest recommend explain describe define "
    rb"determine understand remember believe improve increase reduce avoid allow ensure receive "
    rb"happen start finish build write read learn share keep give take find found look looking "
    rb"working trying going getting making using called named based given defined provided "
    rb"required expected mentioned returned created updated failed successfully available "
    rb"important different specific possible necessary additional following original similar "
    rb"general common simple single multiple several certain correct current default special "
    rb"personal local public natural little small large long high better best great good happy "
    rb"interesting amazing helpful first second third last next new old right same own able "
    rb"actually especially usually typically probably definitely directly exactly already always "
    rb"never often sometimes really still again together instead rather either whether although "
    rb"though however otherwise therefore because since until unless while during before after "
    rb"between through without within against around across under over above below another "
    rb"something anything everything nothing someone people things place point part case type name "
    rb"list item line code file data test step order option details information example time way "
    rb"Unfortunately, Additionally, However, For example, In addition, Here is a Here are some "
    rb"Here's how I'm sorry, but I apologize for the Thank you for Thanks! Sure, Yes, please "
    rb"Hello! How can I help you today? Is there anything else I can assist you with? Would you "
    rb"like me to proceed? Could you please provide your Please let me know if you have any "
    rb"questions. Let me Let's I'd like to I would I want to I need to I think I have I've been "
    rb"I'll I don't know I can't doesn't didn't isn't you're you'll it's That's It's What is the "
    rb"How do I Can you Do you make sure feel free to in order to as well as such as a lot of "
    rb"one of the each other more than there are some many much most very just only also even both "
    rb"any all every two three been being were was had has does did could should might must may "
    rb"will be can be used to where when which what who why how then they them their these those "
    rb"she her his our out about into would not but your you are that it is an or if the same by "
    rb"the at the as a with a for a to be. If you. You can. This is. It is. In the. When the "
    rb"from the with the that the on the for the and the to the in the of the, and the. The "
    rb".\n\n1. **:**\n- **\n\n2. **\n\n3. **\n\n### "
    rb"\"status\": \"success\", \"error\": null, \"id\": \"name\": \"type\": \"query\":\"path\":\""
    rb'{"role":"model","parts":[{"functionCall":{"name":"","args":{"}},"thoughtSignature":"'
    rb'{"role":"user","parts":[{"functionResponse":{"name":"","response":{"result":"'
    rb'{"inlineData":{"mimeType":"image/png","data":"{"role":"user","parts":[{"text":"'
    rb'{"reasoningContent":{"reasoningText":{"text":"{"toolUse":{"toolUseId":"tooluse_'
    rb'{"toolResult":{"toolUseId":"tooluse_","content":[{"json":{"}],"status":"success"}}]}'
    rb'"format":"gemini","format":"bedrock-converse","format":"anthropic",'
    rb'{"type":"thinking","thinking":"","signature":""cache_control":{"type":"ephemeral"}'
    rb'{"type":"image","source":{"type":"base64","media_type":"image/jpeg","data":"'
    rb'{"type":"tool_use","id":"toolu_01","name":"","input":{""citations":null,'
    rb'{"type":"tool_result","tool_use_id":"toolu_01","is_error":false,"content":[{"type":"text",'
    rb'"format":"openai-responses",{"type":"reasoning","id":"rs_","summary":[],'
    rb'"encrypted_content":"{"type":"function_call","id":"fc_","call_id":"call_'
    rb'{"type":"function_call_output","call_id":"call_","output":"'
    rb'{"type":"message","id":"msg_","status":"completed","content":[{"type":"input_text","text":"'
    rb'{"type":"output_text","annotations":[],"logprobs":[],"text":"'
    rb'{"type":"image_url","image_url":{"url":"data:image/png;base64,"refusal":null,'
    rb'"head":{"epoch":1,"generation":1,"floor":1,"id":"","tenant":"default","user_id":"",'
    rb'"agent":"","created_at":"metadata":{},"policy":{"strategy":"max_tokens":"system":[{"seq":1,'
    rb'"opening":[1],"request":"archived_through":"manifest":[[0,1,".jsonl.gz",.json.gz"]],'
    rb'"summary":{"text":"","through":0,"rollup":"","cut":"fallbacks":[["summarising":{"owed":'
    rb'false,"failures":0,"retry_at":0.0,"last_error":null,"tokens":0}},"tally":{"last_seq":'
    rb'"messages":"appended_at":"receipts":[["]],"checkpoint_ops":["'
    rb'{"role":"system","content":"You are a helpful assistant.'
    rb'{"role":"tool","tool_call_id":"call_","content":null,"tool_calls":[{"id":"call_'
    rb'","type":"function","function":{"name":"get_","arguments":"{\"'
    rb'{"v":1,"at":18,"op":"","receipt":["",""],"entries":[{"seq":1,"format":"openai-chat",'
    rb'"message":{"role":"user","content":"?"}},{"seq":2,"format":"openai-chat",'
    rb'"message":{"role":"assistant","content":"."}}]}'
)


def encode(value: bytes) -> bytes:
    deflate = zlib.compressobj(wbits=_RAW, zdict=_DICTIONARY)
    return _VERSION + deflate.compress(value) + deflate.flush()


def decode(stored: bytes) -> bytes:
    if stored[:1] > _VERSION and stored[0] <= _HIGHEST_VERSION:
        raise NewerData("This row was written by a later release of threadkeep. Please upgrade.")
    try:
        value = zlib.decompressobj(_RAW, _DICTIONARY).decompress(stored[1:])
    except zlib.error:
        return DAMAGED
    # Damage can end the stream before its first byte, which must not pass for an empty value.
    return value if value or stored == encode(b"") else DAMAGED
