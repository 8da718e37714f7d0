#pragma once

#define ASK(name) entry [sync] std::string name

#if WIDE > 1 && defined(CHARMEUSE)
#define WEIGHT_COUNT 40
#else
#error "the build script defines WIDE"
#endif
