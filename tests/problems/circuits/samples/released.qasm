OPENQASM 2.0;
include "qelib1.inc";
qreg q[6];
sx q; cx q[2],q[5]; s q[2]; cx q[4],q[1]; s q[4]; cx q[3],q[0]; s q[3];
sx q; cz q[5],q[1]; s q[5]; cx q[4],q[2]; s q[4]; cx q[3],q[0]; s q[3];
sx q; cz q[4],q[2]; s q[4]; cx q[5],q[1]; s q[5]; cx q[3],q[0]; s q[3];
sx q; cx q[4],q[5]; s q[4]; cx q[3],q[0]; s q[3]; cx q[1],q[2]; s q[1];
sx q; cx q[2],q[0]; s q[2]; cz q[4],q[5]; s q[4]; cz q[1],q[3]; s q[1];
sx q; cx q[0],q[4]; s q[0]; cz q[5],q[3]; s q[5]; cz q[1],q[2]; s q[1];
