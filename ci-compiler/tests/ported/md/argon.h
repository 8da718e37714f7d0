#define STEPS 3

struct Positions : public CkMcastBaseMsg, public CMessage_Positions {
  int cell;
  double *x;
};

class CellMap : public CkArrayMap {
  int pes;

public:
  CellMap(int pes) : pes{pes} {}
  int procNum(int, const CkArrayIndex &index) { return index.data()[1] % pes; }
};
