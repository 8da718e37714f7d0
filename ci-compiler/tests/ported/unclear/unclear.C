#include "unclear.decl.h"

int Layout::procNum(int, const CkArrayIndex &) { return 0; }
class ColourMap : public CBase_ColourMap { int procNum(int colour); };
class Edge : public CBase_Edge { Edge() { usesAtSync = false; } };

void Tile::ask(Wave *wave) { CkGetSectionInfo(cookie, wave); }
void Corner::turn() { CkGetSectionInfo(cookie, queue.front()); }

void Tile::save(CkCallback given) {
  CkStartCheckpoint("a", given);
  CkStartCheckpoint("b", CkCallback(CkIndex_Tile::written(), thisProxy));
  CkStartCheckpoint("c", CkCallback(CkIndex_Tile::status(NULL), thisProxy));
  CkStartMemCheckpoint(CkCallback(CkIndex_Tile::step(), thisProxy));
  thisProxy.step();
  AtSync();
}
