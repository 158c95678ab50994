// What a kernel that is compiled for the host gets from the stand-in.
#pragma once

struct Coordinate {
  unsigned x;
};

struct Threads {
  Coordinate thread;
  Coordinate block;
  Coordinate threads;
  Coordinate blocks;
  void (*barrier)();
  float (*widen)(unsigned short);
  unsigned short (*narrow)(float);
};
