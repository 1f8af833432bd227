//! Each rank writes its number into the memory of the next.

/// Run with `mpirun -n 4 target/release/examples/first`.
pub fn main() {
    farside::run(|farside| {
        let window = farside.allocate::<i32>(&farside.world(), 1)?;
        let (rank, size) = (window.rank(), window.size());
        window.fence(|epoch| epoch.write_value(rank, (rank + 1) % size, 0))?;
        let received = window.with_local(|mine| mine[0])?;
        assert_eq!(received, (rank + size - 1) % size);
        println!("rank {rank} heard from rank {received}");
        Ok(())
    });
}
