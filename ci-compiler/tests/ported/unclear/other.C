// Another program in the same folder, whose class says nothing about `unclear.ci`.
#include "other.decl.h"

class TileMap : public CkArrayMap {};
