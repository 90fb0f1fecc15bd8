"""HLO text is made readable for releases whose parsers lack some of its syntax."""

from hlo_lit._base.section import Section
from hlo_lit._hlo import old_syntax

LOCATED = """\
HloModule m

FileNames
1 "a.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=2 end_line=2 column=3 end_column=4}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

ENTRY main {
  ROOT x = f32[] parameter(0), metadata={op_name="stack_frame_id=1" stack_frame_id=1}
}
"""


def test_locations_are_removed_for_a_release_that_refuses_them():
    said = []
    text = old_syntax.readable(Section("m", "hlo", LOCATED.encode()), said.append).data.decode()
    assert "StackFrames" not in text and "source locations are removed" in said[0]
    assert text.count("\n") == LOCATED.count("\n")
    assert 'metadata={op_name="stack_frame_id=1"}' in text
    checked = f"// CHECK: stack_frame_id\n{LOCATED}"
    assert old_syntax.without_locations(checked) == checked
