/* Adds up the numbers from 1 to its argument, shared out among MPI's ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    int rank, ranks;
    long own = 0, total;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (long n = rank + 1; n <= atol(arguments[1]); n += ranks) own += n;
    MPI_Reduce(&own, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        FILE *out = fopen("sum.csv", "w");
        fprintf(out, "total,ranks,threads\n%ld,%d,%s\n", total, ranks, getenv("OMP_NUM_THREADS"));
        fclose(out);
    }
    return MPI_Finalize();
}
