#include "argon.decl.h"
#include "argon.h"

class Compute : public CBase_Compute {
  Compute_SDAG_CODE
  CkSectionInfo cookies[2];

public:
  Compute() { usesAtSync = true; }
  void interact(Positions *left, Positions *right);
};

void Compute::interact(Positions *left, Positions *right) {
  CkGetSectionInfo(cookies[0], left);
  CkGetSectionInfo(cookies[1], right);
}
