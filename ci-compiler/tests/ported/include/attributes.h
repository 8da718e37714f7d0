#pragma once
#define REDUCTION [reductiontarget, expedited]
