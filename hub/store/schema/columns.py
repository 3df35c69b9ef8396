"""Column types and options that several tables share."""

from typing import Annotated

from sqlalchemy import BigInteger, ForeignKey, Text, text
from sqlalchemy.orm import mapped_column

from hub.store.rows import ID

Labels = dict[str, str]
Big = Annotated[int, mapped_column(BigInteger)]
Id = Annotated[int, mapped_column(ID, primary_key=True)]
PlacementId = Annotated[int, mapped_column(ID, ForeignKey("placements.id", ondelete="CASCADE"))]
MemberId = Annotated[int, mapped_column(ID, ForeignKey("members.id", ondelete="CASCADE"))]
# The foreign key is the last guard against collecting a blob that is in use.
Digest = Annotated[str, mapped_column(Text, ForeignKey("blobs.digest"), index=True)]
# Agents and cursors hold ids, so SQLite must never hand one out twice.
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
FAILING = text("failure_group IS NOT NULL")
